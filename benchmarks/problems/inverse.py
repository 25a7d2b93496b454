"""Inverse problems with simulated data: a deconvolution, and a PDE's coefficient in two sizes."""

import jax
import jax.numpy as jnp
import numpy as np

import retrodict as rd


def deconvolution(size: int = 1000) -> rd.Problem:
    """A periodic signal, blurred over 1% of its length and read at every point with 1% noise.

    The prior is a Matérn field of smoothness 1/2. Both it and the blur are applied by FFT.
    """
    wave = 2 * np.pi * np.fft.rfftfreq(size, 1 / size)
    roughness = (1 + (0.1 * wave) ** 2) ** -0.5
    roughness /= np.linalg.norm(np.fft.irfft(roughness, size))
    blur = np.exp(-((0.01 * wave) ** 2) / 2)

    def filtered(signal, gain):
        return jnp.fft.irfft(jnp.fft.rfft(signal) * gain, size)

    x = np.arange(size) / size
    truth = np.sin(4 * np.pi * x) * (x < 0.5) + ((x > 0.6) & (x < 0.8))
    blurred = np.fft.irfft(np.fft.rfft(truth) * blur, size)
    return rd.Problem(
        {"signal": rd.transformed(lambda z: filtered(z, roughness), size)},
        model=rd.differentiable(lambda p: filtered(p["signal"], blur)),
        data=blurred + 0.01 * np.random.default_rng(0).standard_normal(size),
        noise=rd.Noise(constant=0.01),
    )


def rod() -> rd.Problem:
    """The coefficient k(x) of uₜ = (k·uₓ)ₓ in an insulated rod of 32 cells, by 200 explicit steps.

    Every second cell is read at ten times, with noise of 0.5% of the first amplitude. The logit
    of k, over the largest stable value, is a Gaussian process.
    """
    cells = 32
    faces = np.arange(1, cells) / cells
    centres = (np.arange(cells) + 0.5) / cells
    start = np.cos(np.pi * centres) + 0.5 * np.cos(5 * np.pi * centres)

    def temperatures(p):
        k = 0.5 * jax.nn.sigmoid(p["logit_k"])

        def step(u, _):
            return (u + jnp.diff(jnp.pad(k * jnp.diff(u), 1)),) * 2

        return jax.lax.scan(step, start, length=200)[1][19::20, ::2]

    clean = np.asarray(temperatures({"logit_k": np.sin(2 * np.pi * faces) - faces}))
    return rd.Problem(
        {"logit_k": rd.gaussian_process(faces, length=0.08)},
        model=rd.differentiable(temperatures),
        data=clean + 0.005 * np.random.default_rng(0).standard_normal(clean.shape),
        noise=rd.Noise(constant=0.005),
    )


def plate(side: int = 16) -> rd.Problem:
    """The same in a periodic square, with an unknown for each cell, by 100 steps.

    A quarter of the cells are read at five times. The logit of k is a Matérn field of smoothness 1.
    """
    x, y = 2 * np.pi * np.mgrid[:side, :side] / side
    wave = 2 * np.pi * np.hypot(*np.meshgrid(*[np.fft.fftfreq(side, 1 / side)] * 2))
    roughness = 1 / (1 + (0.1 * wave) ** 2)
    roughness /= np.sqrt(np.mean(roughness**2))
    start = np.cos(x) + np.sin(y) + 0.5 * np.cos(3 * x + 2 * y)

    def field(z):
        return jnp.fft.ifft2(jnp.fft.fft2(z.reshape(side, side)) * roughness).real

    def temperatures(p):
        k = 0.25 * jax.nn.sigmoid(p["logit_k"])
        faces = [(k + jnp.roll(k, -1, axis)) / 2 for axis in (0, 1)]

        def step(u, _):
            flows = [face * (jnp.roll(u, -1, axis) - u) for axis, face in enumerate(faces)]
            return (u + sum(flow - jnp.roll(flow, 1, axis) for axis, flow in enumerate(flows)),) * 2

        return jax.lax.scan(step, start, length=100)[1][19::20, ::2, ::2]

    clean = np.asarray(temperatures({"logit_k": np.sin(x) * np.cos(y) + 0.5 * np.cos(2 * x)}))
    return rd.Problem(
        {"logit_k": rd.transformed(field, side**2)},
        model=rd.differentiable(temperatures),
        data=clean + 0.005 * np.random.default_rng(0).standard_normal(clean.shape),
        noise=rd.Noise(constant=0.005),
    )


BUILDERS = {"rod": rod, "plate": plate, "deconvolution": deconvolution}
