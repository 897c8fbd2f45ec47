"""What the later packages need from this one, and users do not. No part of the public promise."""

from conversions.arithmetic._matmul.c_forms import schedule_fields, unit_fields
from conversions.arithmetic._matmul.operands import Operand, Outline, read_stored, real_values
from conversions.arithmetic._matmul.plan import ProductPlan, plan_product
from conversions.arithmetic._matmul.problem import Factor
from conversions.arithmetic._matmul.request import nan_code
