"""The names that a language keeps for itself: keywords, types, macros and whole prefixes.

Each entry is a regular expression. A macro with arguments, such as `assert`, is harmless as a
field's name, and is not listed.
"""

_EVERYWHERE = r"""__.* _[A-Z].* alignas alignof asm auto bool break case char const continue
    default do double else enum extern false float for goto if inline int long register return
    short signed sizeof static struct switch true typedef typeof union unsigned void volatile while
    NULL S?NAN(F|L)? INFINITY HUGE_VAL[FLH]? MAXFLOAT FP_(ILOGB|FAST_FMA).*
    M_(E|LOG2E|LOG10E|LN2|LN10|PI|PI_2|PI_4|1_PI|2_PI|2_SQRTPI|SQRT2|SQRT1_2)(_F|_H)?
    (FLT|L?DBL|HALF)_(.*DIG|MAX.*|.*MIN.*|EPSILON|RADIX|ROUNDS|EVAL_METHOD|HAS_SUBNORM|NORM_MAX)
    CHAR_BIT ([SU]?CHAR|U?(SHRT|L?LONG)|U?INT(_LEAST\d+|_FAST\d+|\d+|PTR|MAX)?)_(MAX|MIN|WIDTH)
    u?int(_least\d+|_fast\d+|\d+|ptr|max)_t size_t ptrdiff_t ATOMIC_.*(LOCK_FREE|INIT)"""
_CONSTANT_WORDS = "constexpr nullptr static_assert thread_local"
_SHADING = r"""constant half kernel uchar uint ulong ushort
    (bool|half|float|double|u?(char|short|int|long))(2|3|4|8|16)(x(2|3|4|8|16))?"""

_RESERVED = {
    "c": rf"""{_CONSTANT_WORDS} restrict typeof_unqual linux unix complex imaginary noreturn errno
        stdin stdout stderr math_errhandling EOF WEOF EDOM EILSEQ ERANGE BUFSIZ CLOCKS_PER_SEC
        DECIMAL_DIG EXIT_(SUCCESS|FAILURE) SEEK_(SET|CUR|END) MATH_ERR(NO|EXCEPT) L_tmpnam
        (SIZE|PTRDIFF|SIG_ATOMIC|WCHAR|WINT|BOOL)_(MAX|MIN|WIDTH) (PRI|SCN)[diouxX].*(\d|MAX|PTR)
        (RAND|FILENAME|FOPEN|TMP|MB_CUR|MB_LEN)_MAX FP_(NAN|INFINITE|ZERO|(SUB)?NORMAL) (FE|LC)_.*
        SIG(ABRT|FPE|ILL|INT|SEGV|TERM|_DFL|_ERR|_IGN) TIME_UTC ONCE_FLAG_INIT TSS_DTOR_ITERATIONS
        and and_eq bitand bitor compl not not_eq or or_eq xor xor_eq""",
    "opencl": rf"""{_SHADING} generic global local pipe private read_only read_write restrict
        write_only vec_step image[123]d(_\w+)?_t CLK?_.* cl_.* cles_.* MAX_WORK_DIM
        (sampler|event|queue|ndrange|clk_event|reserve_id)_t""",
    "metal": rf"""{_SHADING} {_CONSTANT_WORDS} and and_eq bitand bitor catch char(16|32)_t class
        compl (const|dynamic|reinterpret|static)_cast decltype delete device explicit export
        fragment friend mutable namespace new noexcept not not_eq object_data operator or or_eq
        private protected public ray_data template this thread threadgroup threadgroup_imageblock
        throw try typeid typename using vertex virtual wchar_t xor xor_eq bfloat[234]? MAXHALF
        METAL_.*""",
}


def is_reserved(name: str, language: str) -> bool:
    """Whether a struct or a field of this name could fail to compile, or change its meaning."""
    import re  # here, since it takes as long to import as all of this package

    patterns = f"{_EVERYWHERE} {_RESERVED[language]}".split()
    return re.fullmatch("|".join(patterns), name) is not None
