"""The former name of ``infer_column``."""

from mercer.tables.schema.inference import infer_column

describe_column = infer_column
