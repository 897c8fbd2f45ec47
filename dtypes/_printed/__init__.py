"""Types as compilers print them: the record, its parser, and printing it for any dialect."""
