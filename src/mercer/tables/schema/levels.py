"""The former home of ``listed``."""

from mercer.tables.schema.messages import listed as listed
