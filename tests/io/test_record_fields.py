"""Fields follow their classes' constructors, so renaming an argument would change the format."""

from mercer.io.model_files.record import ValueRecord
from mercer.io.model_files.records import RECORDS

FIELDS = {
    "LinearModel": "coef intercept",
    "KernelModel": "coef intercept kernel vectors support n_training_rows class_sizes normal",
    "Link": "scheme is_present sigmoids file_order threshold",
    "Report": "converged gap objective solver n_iter seconds reason obstacle",
    "RBF": "columns length_scale length_scale_bounds gamma",
    "Matern": "columns length_scale length_scale_bounds gamma nu",
    "Laplacian": "columns length_scale length_scale_bounds gamma",
    "RationalQuadratic": "columns length_scale length_scale_bounds alpha alpha_bounds",
    "Periodic": "columns length_scale length_scale_bounds periodicity periodicity_bounds",
    "Linear": "columns",
    "Cosine": "columns",
    "Polynomial": "columns degree gamma coef0",
    "Sigmoid": "columns gamma coef0",
    "Chi2": "columns gamma",
    "AdditiveChi2": "columns",
    "Tanimoto": "columns",
    "Precomputed": "",
    "Constant": "constant_value constant_value_bounds",
    "White": "noise_level noise_level_bounds",
    "Sum": "k1 k2",
    "Product": "k1 k2",
    "Mapped": "kernel row_map",
    "Columns": "columns",
    "LengthScales": "length_scale",
    "UnitRows": "",
    "ColumnMaps": "columns starts lows highs rises",
    "Mixing": "matrix",
    "NumberColumn": "name missing marks_missing rest unit has_thousands has_limits "
    "has_decimal_commas has_multiples",
    "DurationColumn": "name missing marks_missing rest unit",
    "TimeColumn": "name missing marks_missing rest cycles",
    "DateColumn": "name missing marks_missing rest date_format cycles last_year has_zone "
    "blanks_far_dates is_coded",
    "CategoryColumn": "name missing categories is_folded rare_share is_coded spellings",
    "VectorColumn": "name missing size is_ragged marks_missing",
    "UnusedColumn": "name missing reason input_kind constant",
    "Preparation": "steps table features targets floor exposure imputer",
    "Imputer": "marginals means scales loadings noise",
    "Marginal": "start quantiles ranks is_one_hot is_complete is_predictor",
    "Table": "n_inputs columns notes is_sparse model_name",
    "Scaling": "fill centre factor knee",
    "Origin": "columns targets first_index has_decimal_commas marks pads_rows keeps_totals",
    "Fit": "model report feature_names is_imported has_flat_target has_sparse_coef "
    "classes class_weights link pair_rounds support_sizes choice posterior evidence",
    "SplitTree": "space directions thresholds",
    "Cell": "rows coef intercept",
    "Reading": "lowest highest bends has_logarithms",
    "Member": "kernel tree cells reading trends",
    "Binning": "column edges",
    "LookupTable": "binnings values keys",
    "AdditiveModel": "binnings tables intercept",
    "AdditiveMember": "model inverse_link",
    "LevelMeans": "column means",
    "Blend": "coef intercept members vectors space level_means has_log_link exposure",
    "Recipe": "scale missing_values day_first as_codes clean exposure keeps_large_targets",
    "AlphaChoice": "alphas scores by_row",
    "ExactPosterior": "amplitudes noise has_intercept",
    "CentresPosterior": "amplitudes whitening root",
    "Evidence": "kernel log_likelihood X y noise jitter",
    "NoiseFeatures": "centre factor knots ranks distance_scale",
    "Noise": "features model least power",
    "Intervals": "errors weights is_symmetric noise far_scale far_power bounds shape is_count",
    "NoiseScale": "power least variance additive",
    "NoiseShape": "knots medians lower_sides upper_sides zero_shares",
    "AdditiveNoise": "columns model",
    "KernelVariance": "kernel alpha points bias_coef floor factor",
    "PredictionSets": "surprises weights codes",
    "Ranges": "columns lows highs slopes",
    "BitPatterns": "columns coef limit",
    "KnownCategories": "columns owners lows slopes",
    "WholeNumbers": "columns zeros steps fills knees slopes",
    "Neighbourhood": "centres limit spread ranges bits categories wholes distance_map",
}


def test_saved_fields_keep_their_names():
    """Map a renamed argument with ``attributes``. Any other change needs a migration."""
    saved = {each.name: set(each.arguments) for each in RECORDS if isinstance(each, ValueRecord)}
    for name, fields in FIELDS.items():
        assert saved[name] == set(fields.split()), name
