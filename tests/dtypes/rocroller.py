"""What rocRoller's DataTypes.hpp does, recorded by running it.

Source: ROCm/rocRoller d7917613 (MIT licence, AMD). The facts are upstream's, flaws included.
TDM is from a later revision, which was only read.
"""

# Name, abbreviation, bytes, bits, registers, packing, alignment, flags (complex, integral,
# signed), segment type and packed type, in the order of the enumeration.
_TYPES = """
Float         S        4  32 1  1 4 --s Float         -
Double        D        8  64 2  1 8 --s Double        -
ComplexFloat  C        8  64 2  1 4 c-s ComplexFloat  -
ComplexDouble Z       16 128 4  1 8 c-s ComplexDouble -
Half          H        2  16 1  1 2 --s Half          Halfx2
Halfx2        2xH      4  32 1  2 4 --s Half          -
BFloat16      B        2  16 1  1 2 --s BFloat16      BFloat16x2
BFloat16x2    2xB      4  32 1  2 4 --s BFloat16      -
FP8           FP8      1   8 1  1 1 --s FP8           FP8x4
FP8x4         4xFP8    4  32 1  4 4 --s FP8           -
BF8           BF8      1   8 1  1 1 --s BF8           BF8x4
BF8x4         4xBF8    4  32 1  4 4 --s BF8           -
FP4           FP4      1   4 1  1 1 --s FP4           FP4x8
FP4x8         8xFP4    4  32 1  8 4 --- FP4           -
FP6           FP6      1   6 1  1 1 --s FP6           FP6x16
FP6x16        16xFP6  12  96 3 16 4 --- FP6           -
BF6           BF6      1   6 1  1 1 --s BF6           BF6x16
BF6x16        16xBF6  12  96 3 16 4 --- BF6           -
Int8x4        4xi8     4  32 1  4 1 -is Int8          -
Int8          I8       1   8 1  1 1 -is Int8          Int8x4
Int16         I16      2  16 1  1 2 -is Int16         -
Int32         I        4  32 1  1 4 -is Int32         -
Int64         I64      8  64 2  1 8 -is Int64         -
Raw32         R        4  32 1  1 4 -i- Raw32         -
UInt8x4       4xU8     4  32 1  4 1 -i- UInt8         -
UInt8         U8       1   8 1  1 1 -i- UInt8         UInt8x4
UInt16        U16      2  16 1  1 2 -i- UInt16        -
UInt32        U32      4  32 1  1 4 -i- UInt32        -
UInt64        U64      8  64 2  1 8 -i- UInt64        -
Bool          BL       1   1 1  1 1 -i- Bool          -
Bool32        BL32     4  32 1  1 4 --- Bool32        -
Bool64        BL64     8  64 2  1 8 --- Bool64        -
E8M0          E8M0     1   8 1  1 1 -i- E8M0          E8M0x4
E8M0x4        4xE8M0   4  32 1  4 1 --- E8M0          -
"""
_POINTERS = """
PointerLocal  PL       4  32 1  1 4 -i- PointerLocal  -
PointerGlobal PG       8  64 2  1 8 -i- PointerGlobal -
Buffer        PB      16 128 4  1 4 -i- Buffer        -
TDM           TDM     48 384 12 1 4 -i- TDM           -
"""

# Promote(row, column) gives the Left or Right operand, or fails (.). The last row is None.
_PROMOTIONS = """
Float         LR..LLLLLLLLLLLRLR.....L......RR.LR
Double        LL..LLLLLLLLLLLRLR.....L......LR.LR
ComplexFloat  ..LR...................L..........R
ComplexDouble ..LL...................L..........R
Half          RR..LLLRLRLRLRLRLR.....L......RR.RR
Halfx2        RR..RLLLLLLLLLLRLR.....L......RR.LR
BFloat16      RR..LRLLLRLRLRLRLR.....L......RR.RR
BFloat16x2    RR..LLRLLLLLLLLRLR.....L......RR.LR
FP8           RR..RRRRLLLRLRLRLR.....L......RR.RR
FP8x4         RR..LRLRRLLLLLLRLR.....L......RR.RR
BF8           RR..RRRRLRLLLRLRLR.....L......RR.RR
BF8x4         RR..LRLRLLRLLLLRLR.....L......RR.RR
FP4           RR..RRRRRRRRLLRRRR.....L......RR.RR
FP4x8         RR..LRLRLRLRRLLRLR.....L......RR.RR
FP6           RR..RRRRRRRRLRLLLR.....L......RR.RR
FP6x16        LL..LLLLLLLLLLRLLR.....L......LL.LR
BF6           RR..RRRRRRRRLRLRLL.....L......RR.RR
BF6x16        LL..LLLLLLLLLLLRRL.....L......LL.LR
Int8x4        ..................LRLRRLRLLRRL..L.R
Int8          ..................LLRRRLRRRRRL..R.R
Int16         ..................RLLRRLRLRRRL..L.R
Int32         ..................LLLLRLLLLRRL..L.R
Int64         ..................LLLLLLLLLLRL..L.R
Raw32         RRRRRRRRRRRRRRRRRRRRRRRLRRRRRRRRRRR
UInt8x4       ..................LLLRRLLRLRRL..L.R
UInt8         ..................RLRRRLLLRRRL..R.R
UInt16        ..................RLLRRLRLLRRL..L.R
UInt32        ..................LLLLRLLLLLRL..L.R
UInt64        ..................LLLLLLLLLLLL..L.R
Bool          ..................RRRRRLRRRRRLRRR.R
Bool32        LR..LLLLLLLLLLLRLR.....L.....LLR.LR
Bool64        LL..LLLLLLLLLLLRLR.....L.....LLL.LR
E8M0          ..................RLRRRLRRRRRL..L.R
E8M0x4        RR..LRLRLLLLLLLRLR.....L......RR.LR
None          LLLLLLLLLLLLLLLLLLLLLLLLLLLLLLLLLLL
"""

TYPES = [line.split() for line in _TYPES.strip().splitlines()]
POINTERS = [line.split() for line in _POINTERS.strip().splitlines()]
PROMOTIONS = dict(line.split() for line in _PROMOTIONS.strip().splitlines())

# Read in ROCm/rocm-libraries 0da02382: the members of the enumerations that have changed since.
LATER = {
    "DataType": f"{' '.join(row[0] for row in TYPES)} E5M3 E5M3x4 E4M3 E4M3x4 None",
    "PointerType": "Value PointerLocal PointerGlobal Buffer TDM Invalid",
    "MemoryType": "Global LDS AGPR VGPR WAVE WAVE_LDS WAVE_SPLIT WAVE_Direct2LDS WAVE_SWIZZLE "
    "WAVE_FROM_GLOBAL WAVE_LDS_FROM_GLOBAL WAVE_TDMToLDS Literal None",
    "LayoutType": "SCRATCH MATRIX_A MATRIX_B MATRIX_ACCUMULATOR ROW_MAJOR COLUMN_MAJOR None",
}

# The types that may be added to a pointer.
OFFSETS = {
    "Int8x4",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "Raw32",
    "UInt8x4",
    "UInt8",
    "UInt16",
    "UInt32",
    "UInt64",
    "Bool",
    "E8M0",
}
