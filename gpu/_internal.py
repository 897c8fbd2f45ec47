"""What the command needs from this package, and users do not. No part of the public promise."""

from gpu._runtime import devices_of
