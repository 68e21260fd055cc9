/* The invariant kernels for a CPU. compiled.py fills in their structures field by field. */
#include "vectors.h"

#include "linear.h"
#include "rows.h"
#include "runs.h"

#include "product.h"
#include "attention.h"
