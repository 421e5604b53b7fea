"""Every tolerance on a distance, with the measurement behind it. docs/probe.md has those that users meet."""

# Two runs on drawn weights

# Right rewrites differ by 1e-12, or 1e-7 where a constant was made in float32. Real edits differ by 1e-5 or more.
FIRST_RUN = 2e-6
FIRST_RUN_IN_FLOAT32 = 1e-4  # rounding alone gives up to 5e-6 in a ResNet-50
ONE_BIT = 6e-8  # of a float32 constant, which is less than its sketch can show
OTHER_CONSTANTS = 1e-3  # the most that constants explain which another CPU rounded otherwise
# Factors on the first run's tolerance. Other inputs, other lengths and a backward pass enlarge rounding errors.
OTHER_INPUTS_FACTOR, LARGE_INPUTS_FACTOR, SCENARIO_FACTOR = 10, 50, 50
LOOSEST_SCENARIO = 5e-3
WRITTEN_STATE = 1e-4  # it is stored in five digits
EPSILON = 1e-4  # a smaller number is added only to guard against a division by zero
AROUND_ZERO = 1e-12  # outputs of this size are rounding errors around zero
# An edit in the first of 100 plain layers leaves gaps in this range in about ten of them, and none at the output.
FADING, FEWEST_FADING = (1e-5, 1e-3), 3
CONVERTED = 2e-6  # right ports leave up to 1e-7, from constants in float32. A wrong layout leaves 1e-2 or more.
SAME_OPERAND = 1e-12  # two layers of one run in float64 that read one tensor differ by the order of a sum at most

# A model against itself

UNMOVED = {"float64": 1e-9, "float32": 1e-5}  # of a tensor's largest value; rounding stays far below it
NO_ERROR = {"float64": 1e-6, "float32": 1e-4}  # a smaller error is rounding, and is stored as 0
INCONSISTENT = 1e-4  # a right cache or mask gives under 1e-6
INCONSISTENT_RATIO = 10
OTHER_ERROR_RATIO = 1.25  # an error is stored in two digits, which moves it by up to a tenth
# Rounding moves the error in a narrow format up to threefold. Above a tenth, a model is unusable in it.
PRECISION_RATIO, PRECISION_FLOOR, UNUSABLE = 8, 0.02, 0.1
NOISE = 0.01  # of the amount of noise in training
NO_NOISE = 1e-9  # a smaller amount is rounding
FAINT_GRADIENT = 1e-3  # of the largest gradient; a smaller one counts less, since it may be rounding around a true zero
NO_GRADIENT = 1e-13  # likewise; rounding leaves a bias before a batch norm about 1e-16
STANDARD_ERRORS = 6  # widened for small samples, they keep false alarms about a starting value under one in a million

# Two runs with the models' own weights

# Faithful float32 exports were at most 3e-6 from their models, and ONNX Runtime's fusions 2e-6 from the plain file.
OWN_WEIGHTS, RUNTIME_NOISE = 1e-4, 5e-6
# What one module's rounding may add: eight times the format's precision, since sums are rounded on the way too.
ONE_MODULE = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 1e-5}
ALL_MODULES = {"bfloat16": 0.1, "float16": 0.02, "float32": 1e-3}

# Stored values

EXPORTED_WEIGHT = 1e-6  # exporters work some weights out in their own order. One step of float32 is 1.2e-7.
FOLDED_WEIGHT = 1e-4  # a folded bias is a difference of larger numbers
CAST_CHECKPOINT = 1e-2  # bfloat16 moves a value by up to 4e-3
HALF_PRECISION = 5e-3  # float16 moves a table or a setting by up to 5e-4, and bfloat16 by up to 4e-3
NEUTRAL_WEIGHT = 1e-3  # from 1 or 0; one step of float16 at 1
# Other CPU kernels round a float32 table differently, and a long table of angles makes more of that.
SHORT_TABLE, LONG_TABLE, LONGEST_SHORT_TABLE = 1e-5, 2e-4, 4_096

# Numbers that were kept in few digits

FOUR_DIGITS = 2e-3  # starting values, amounts of noise and the sizes of guards; each side moves by up to 5e-4
SIX_DIGITS = 1e-6  # a constant that one version made in float32
EIGHT_DIGITS = 1e-7  # a sketch
SETTING, ATTENTION_SCALE = 2e-5, 1e-3  # the reader of files keeps six digits of a setting, and four of that scale
# How far its rounded constants move an activation that is spelled out, with six digits or in half precision.
ACTIVATION, ACTIVATION_IN_HALF_PRECISION = 2e-5, 3e-3
