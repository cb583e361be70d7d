"""The thresholds that define the picture, and the records that pass between the kernels."""

import numpy as np

NEAR = np.float32(0.01)
"""A surfel whose centre is nearer than this is not drawn."""
MIN_ALPHA = np.float32(1 / 255)
MAX_ALPHA = np.float32(0.99)
MIN_TRANSMITTANCE = np.float32(1 / 255)
"""A pixel takes no more hits once its transmittance is under this."""
LOW_PASS = np.float32(3)
"""One over the variance, in pixels, of the smallest Gaussian drawn, which keeps edge-on surfels from vanishing."""
BUNDLE_REACH = 0.4
"""In texels, along u plus along v: a pixel's hits that land this near its first share one look-up in the texture."""
FAINT_HIT = np.float32(0.008)
"""A hit of no more weight than this shares that look-up wherever it lands."""

# A projected surfel is a row of RECORD floats, and its gradient is a row of the same layout. For a pixel at (dx, dy)
# from the centre (X, Y), with w = 1 + WX·dx + WY·dy, the ray meets the surfel's plane at depth DEPTH / w and at
# u = (UX·dx + UY·dy) / w and v = (VX·dx + VY·dy) / w standard deviations along its axes.
X, Y, UX, UY, VX, VY, WX, WY, DEPTH, OPACITY, RED, GREEN, BLUE, NX, NY, NZ = range(16)
# The hit reads the UV (S + SU·u + SV·v, T + TU·u + TV·v). ABSGRAD is only a gradient, and REACH never is.
LABEL, ABSGRAD, S, T, SU, SV, TU, TV, REACH = range(16, 25)
RECORD = 32

# A surfel's span: the pixels it can touch, with RIGHT and BOTTOM excluded, and the side of the texture's level that it
# reads, which is zero for a plain surfel.
LEFT, TOP, RIGHT, BOTTOM, LEVEL_SIZE = range(5)
SPAN = 5

# The planes of a picture. Those before MEDIAN are sums over hits, weighted by their contribution, and have gradients.
COLOR, NORMAL, MOMENT, MASK, ALPHA, MEDIAN, UV = 0, 3, 6, 8, 9, 10, 11
SUMS, PLANES = 10, 13

# A camera is its world-to-camera matrix's first twelve values, then these.
FX, FY, CX, CY = range(12, 16)
