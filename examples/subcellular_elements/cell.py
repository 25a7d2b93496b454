"""A cell of subcellular elements (Newman, 2005) between two plates. Units: µm, s and pN."""

import jax
import jax.numpy as jnp
import numpy as np

RADIUS = 10.0  # Of a sphere with the cell's volume.
RHO, ALPHA, LAMBDA = 2.0, 2.0, 0.75
CUTOFF = 2.5  # In r0.
KT = 1.380649e-5 * 298
STRESS = 15.0  # Pa, which is pN/µm².
# The time step, in η/κ: 1 ms at the talk's values, and as stable at any others.
STEP = 0.0925
BURST = 50  # Steps in one compiled call.
TIMES = np.arange(1, 29) / 4


def forces(x, r0, shape, kappa):
    """The force on each element at x (3, N), from the potential between each pair:

    V = u0 φ³ (e² − α e), with e = exp(ρ (1 − r²/(φ r0)²)), u0 = κ r0²/(8ρ²) and φ the `shape`.
    """
    squares = sum((axis[:, None] - axis) ** 2 for axis in x) / r0**2
    e = jnp.exp(RHO * (1 - squares / shape**2))
    push = kappa * shape / (4 * RHO) * (2 * e - ALPHA) * e  # −V′(r)/r
    push = jnp.where((squares > 0) & (squares < CUTOFF**2), push, 0)
    # One product gives both sums of Σj push_ij (x_i − x_j).
    sums = jnp.vstack([x, jnp.ones_like(x[0])]) @ push
    return x * sums[3] - sums[:3]


@jax.jit
def advance(x, normals, free, top, load, r0, shape, kappa, eta):
    """Euler–Maruyama steps of η dx/dt = F + noise, one for each of `normals` (steps, 3, N).

    The `top` elements move as one, along z, and share the `load`. Those that are neither `top` nor
    `free` stay. Returns the last positions, and the last element's height after each step.
    """
    dt = STEP * eta / kappa

    def step(x, normal):
        move = forces(x, r0, shape, kappa) * dt / eta + jnp.sqrt(2 * KT * dt / eta) * normal
        lift = (move[2] @ top + load * dt / eta) / jnp.maximum(top.sum(), 1)
        x = x + free * move + jnp.outer(jnp.array([0, 0, lift]), top)
        return x, x[2, -1]

    return jax.lax.scan(step, x, normals)


def scaled(count, stiffness, viscosity):
    """r0, κ and η of each of `count` elements, from the cell's κ0 in mN/m and η0 in mN s/m."""
    size = count ** (-1 / 3)
    r0 = 2 * RADIUS * 0.7405 ** (1 / 3) * size
    return r0, 1e3 * stiffness * size * (1 - LAMBDA * size), 1e3 * viscosity / count


def packing(layers, across):
    """A close-packed cylinder (3, N) of unit spacing, with `across` elements in each layer."""
    grid, sheets = np.mgrid[-across:across, -across:across].reshape(2, -1), []
    for layer in range(layers):
        i, j = grid + (-1) ** layer / 3
        sheet = np.array([i + j / 2, j * np.sqrt(3) / 2, np.full_like(i, layer * np.sqrt(2 / 3))])
        nearest = np.argsort(np.hypot(*sheet[:2]).round(9), kind="stable")
        sheets.append(sheet[:, nearest[:across]])
    return np.hstack(sheets)


def creep(lattice, rng, shape, stiffness, viscosity):
    """Let the cell settle, then pull on it.

    Returns the `strain` at TIMES, and the `swelling`: how much longer the cell is at rest than one
    of the measured size. Without that the shape would mimic the other two parameters.
    """
    count = lattice.shape[1]
    r0, kappa, eta = scaled(count, stiffness, viscosity)
    x, dt = r0 * lattice, STEP * eta / kappa
    length = x[2].max()
    top = x[2] > length - 1
    free = ~top & (x[2] > 1)

    def heights(load, steps):
        nonlocal x
        record = [x[2:, -1]]
        for _ in range(int(steps / BURST) + 1):
            normals = rng.standard_normal((BURST, 3, count), dtype=np.float32)
            x, burst = advance(x, normals, free, top, load, r0, shape, kappa, eta)
            record.append(burst)
        return np.concatenate(record)

    rest = heights(0.0, 30 * count ** (2 / 3))[-1]  # Settling time grows as N^(2/3) steps.
    area = top.sum() * r0**2 * np.sqrt(3) / 2
    pulled = heights(STRESS * area, TIMES[-1] / dt)
    strain = np.interp(TIMES, dt * np.arange(len(pulled)), pulled) / rest - 1
    return {"swelling": rest / length - 1, "strain": strain}
