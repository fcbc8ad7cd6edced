"""The ONNX graph is a second implementation of prediction, so it must hear of every new field."""

import dataclasses

import pytest

from mercer.io.model_files.records import RECORDS

CLASSES = {record.name: record.cls for record in RECORDS if hasattr(record, "attributes")}

# The fields that the graph follows, or that have no bearing on its outputs. Before a name is
# added here, give the field its nodes in io/onnx, and a test that compares the answers.
KNOWN_FIELDS = {
    "AdditiveMember": "model inverse_link",
    "AdditiveModel": "binnings tables intercept",
    "Binning": "column edges",
    "LookupTable": "binnings values keys",
    "BitPatterns": "columns coef limit",
    "Blend": "coef intercept members vectors space encodings has_log_link exposure",
    "Cell": "rows coef intercept",
    "CategoryColumn": "name missing categories is_folded rare_share is_coded spellings",
    "DateColumn": "name missing marks_missing rest date_format cycles last_year has_zone "
    "blanks_far_dates is_coded",
    "DurationColumn": "name missing marks_missing rest unit",
    "NumberColumn": "name missing marks_missing rest unit decimal_mark has_limits has_multiples",
    "TimeColumn": "name missing marks_missing rest cycles",
    "UnusedColumn": "name missing reason input_kind constant",
    "ColumnMaps": "columns starts lows highs increments",
    "Columns": "columns",
    "Fit": "model report feature_names is_imported has_flat_target has_sparse_coef classes "
    "class_weights link pair_rounds support_sizes choice posterior evidence held_out stacked "
    "stopped_early is_of_sample",
    "Intervals": "errors weights is_symmetric noise far_scale far_power bounds shape is_count",
    "KernelModel": "coef intercept kernel vectors support n_training_rows class_sizes normal",
    "KnownCategories": "columns owners lows slopes",
    "LengthScales": "length_scale",
    "LevelMeans": "column means",
    "LinearModel": "coef intercept",
    "Link": "scheme is_present sigmoids file_order threshold",
    "Member": "kernel tree leaves inverse_link additive",
    "Mixing": "matrix",
    "Neighbourhood": "centres limit spread ranges bits categories wholes distance_map groups",
    "Noise": "features model least power",
    "NoiseFeatures": "centre factor knots ranks distance_scale",
    "NoiseScale": "power least variance additive",
    "NoiseShape": "knots medians lower_sides upper_sides zero_shares",
    "AdditiveNoise": "columns model",
    "KernelVariance": "kernel alpha points bias_coef floor factor",
    "Preparation": "steps schema features targets lower_bounds exposure imputer",
    "Ranges": "columns lows highs slopes",
    "Reading": "lowest highest strengths has_logarithms",
    "Scaling": "fill centre factor knee",
    "SplitTree": "space directions thresholds",
    "Table": "n_inputs columns notes is_sparse model_name",
    "UnitRows": "",
    "WholeNumbers": "columns zeros steps fills knees slopes",
}


@pytest.mark.parametrize("name", KNOWN_FIELDS)
def test_the_graph_knows_every_field(name):
    fields = {field.name for field in dataclasses.fields(CLASSES[name])}
    assert fields == set(KNOWN_FIELDS[name].split())
