"""The versions on which a stored result rests. `make goldens` refuses a change without a raise."""

PLAN = 1  # The fields of a Plan, and its digest.
TRACER = 2  # Which Plan a source gives, with the same compilers.
SIMULATOR = 3  # Which estimate a Plan gets.
EXPORT = 2  # The files of an export.
REGIONS = 1  # What a capture says of a model.
