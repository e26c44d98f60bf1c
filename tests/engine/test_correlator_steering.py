"""Delays, masks and their changes, and the settings that are refused."""

from dataclasses import replace

import numpy as np
import pytest

import oracle
from xengine.engine import Correlator, sizing
from xengine.model import Array, Band, Clock, Layout, Site, Telescope

RATE = 1e6
BAND = Band(3, 1e8, RATE)


def array_with(delays_s=None, **more):
    return Array(Telescope(("a", "b", "c"), cable_delays_s=delays_s, **more), BAND, RATE)


def delayed_sums(voltages, delays_s, span):
    """Sums and counts over a span of time in complex128, reading each input late by its delay."""
    x = np.zeros((len(span), 3, 3), complex)
    valid = np.zeros((len(span), 3))
    for i, delay in enumerate(delays_s):
        for row, t in enumerate(span):
            if 0 <= (at := t + round(delay * RATE)) < len(voltages):
                x[row, :, i] = (
                    voltages[at, :, i] @ [1, 1j] * np.exp(2j * np.pi * BAND.frequencies_hz() * delay)
                )
                valid[row, i] = 1
    i, j = np.tril_indices(3)
    return (x[..., i] * x[..., j].conj()).sum(axis=0), (valid[:, i] * valid[:, j]).sum(axis=0)


@pytest.mark.parametrize("chunk", [4, 64, 1000])
def test_cable_delays_of_nearly_whole_samples_shift_samples_and_turn_phases(device, chunk):
    delays_s = (3.3e-9, 17.0141e-6, -5.0007e-6)
    voltages = oracle.random_voltages(0, 300, 3, 3)
    correlator = Correlator(array_with(delays_s), integration_samples=100, device=device, chunk_samples=chunk)
    for piece in np.array_split(voltages, 7):
        correlator.push(piece)
    dumps = correlator.flush()
    assert len(dumps) == 3
    for dump in dumps:
        sums, counts = delayed_sums(voltages, delays_s, range(dump.first_sample, dump.first_sample + 100))
        np.testing.assert_array_equal(np.broadcast_to(dump.counts, (1, 6))[0], counts)
        np.testing.assert_allclose(dump.vis, sums / counts, rtol=2e-7)
        assert not dump.vis[:, [0, 2, 5]].imag.any()


def test_cable_delays_can_be_left_in(device):
    voltages = oracle.random_voltages(0, 50, 3, 3)
    correlator = Correlator(
        array_with((1e-9, 2e-6, 0)), integration_samples=50, device=device, cable_delays=False
    )
    correlator.push(voltages)
    np.testing.assert_array_equal(correlator.pop()[0].vis, oracle.correlate(voltages)[0])


def test_a_delay_changes_at_the_stated_sample(device):
    voltages = oracle.random_voltages(1, 200, 3, 3)
    correlator = Correlator(array_with(), integration_samples=100, device=device, chunk_samples=32)
    correlator.control(delays_ns={"b": 4002.5}, at_sample=41)
    correlator.control(delays_ns={"1": 0}, at_sample=77)
    correlator.push(voltages)
    changed, plain = correlator.pop()
    spans = [((0, 0, 0), range(41)), ((0, 4002.5e-9, 0), range(41, 77)), ((0, 0, 0), range(77, 100))]
    sums = sum(delayed_sums(voltages, delays_s, span)[0] for delays_s, span in spans)
    np.testing.assert_allclose(changed.vis, sums / 100, rtol=2e-7)
    np.testing.assert_array_equal(plain.vis, oracle.correlate(voltages[100:])[0])


def test_masked_channels_lose_only_their_own_counts(device):
    voltages = oracle.random_voltages(2, 100, 3, 3)
    correlator = Correlator(array_with(), integration_samples=100, device=device)
    correlator.push(voltages[:30])
    correlator.control(mask_channels=[[1, 2]])
    correlator.push(voltages[30:])
    (dump,) = correlator.pop()
    assert dump.counts.tolist() == [[100], [30], [100]]
    np.testing.assert_array_equal(dump.vis[1], oracle.correlate(voltages[:30])[0][1])


def test_a_new_pointing_closes_the_dump(device):
    array = array_with(site=Site(50, 10), positions_m=((0, 0, 0), (10, 0, 0), (0, 10, 0)))
    correlator = Correlator(array, integration_samples=100, clock=Clock(17 * 10**17, RATE), device=device)
    correlator.control(phase_centre=[30, 60], at_sample=130)
    correlator.push(oracle.random_voltages(3, 300, 3, 3))
    assert [(dump.first_sample, dump.samples, dump.phase_centre) for dump in correlator.flush()] == [
        (0, 100, None),
        (100, 30, None),
        (130, 70, (30, 60)),
        (200, 100, (30, 60)),
    ]


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"mask_inputs": ["z"]}, "no antenna 'z'"),
        ({"mask_inputs": [3]}, "no input 3"),
        ({"mask_inputs": "a"}, "not a list"),
        ({"mask_inputs": [0], "mask_channels": [[2, 9]]}, "do not lie within"),
        ({"mask_inputs": [0], "at_sample": 5}, "from 10"),
        ({"mask_channels": [1]}, "malformed"),
        ({"delays_ns": {"a": float("nan")}}, "not a finite number"),
        ({"delays_ns": {"a": 1e12}}, "more than the"),
        ({"phase_centre": [0, 0]}, "positions"),
        ({"pointing": 1}, "no control named"),
    ],
)
def test_a_bad_request_changes_nothing(request_, cause):
    voltages = oracle.random_voltages(4, 20, 3, 3)
    correlator = Correlator(array_with(), integration_samples=20, device="cpu")
    correlator.push(voltages[:10])
    with pytest.raises(ValueError, match=cause):
        correlator.control(**request_)
    correlator.push(voltages[10:])
    np.testing.assert_array_equal(correlator.pop()[0].vis, oracle.correlate(voltages)[0])


def test_a_shape_that_cannot_fit_is_refused_with_its_need(device):
    with pytest.raises(MemoryError, match=r"8192 inputs x 1048576 channels need [\d,.]+ GiB"):
        Correlator(Array.from_shape(8192, 2**20), integration_samples=1, device=device)


def test_shorter_chunks_are_taken_where_the_usual_ones_do_not_fit(monkeypatch):
    array, voltages = Array.from_shape(8, 16), oracle.random_voltages(0, 10_000, 16, 8)
    monkeypatch.setattr(sizing, "free_host_bytes", lambda: 2**24)
    with pytest.raises(MemoryError):
        Correlator(
            array, integration_samples=10_000, chunk_samples=sizing.usual_chunk(array, 2, "cpu"), device="cpu"
        )
    correlator = Correlator(array, integration_samples=10_000, device="cpu")
    correlator.push(voltages)
    np.testing.assert_array_equal(correlator.pop()[0].vis, oracle.correlate(voltages)[0])


def test_a_channeliser_is_refused_rather_than_given_too_few_spectra_for_its_levels(monkeypatch):
    monkeypatch.setattr(sizing, "free_host_bytes", lambda: 251 * 2**20)
    with pytest.raises(MemoryError):
        Correlator(Array.from_shape(4, 1), integration_samples=100, fft_channels=2**16, device="cpu")


@pytest.mark.parametrize(("inputs", "channels"), [(8192, 1), (1, 2**20)])
def test_the_largest_stated_sizes_work(device, inputs, channels):
    voltages = oracle.random_voltages(0, 2, channels, inputs)
    correlator = Correlator(
        Array.from_shape(inputs, channels), integration_samples=2, device=device, chunk_samples=2
    )
    correlator.push(voltages)
    x = voltages.astype(np.float32).view(np.complex64)[..., 0]
    np.testing.assert_array_equal(correlator.pop()[0].vis[:, -inputs:], (x[..., -1:] * x.conj()).mean(axis=0))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"integration_samples": 0}, "an integration must be"),
        ({"integration_samples": 2**33, "layout": Layout(sample_type="ci16")}, "an integration must be"),
        ({"kernel": "wgmma"}, "no kernel 'wgmma'"),
        ({"device": "tpu"}, "device must be"),
        ({"array": replace(array_with((1e-9, 0, 0)), band=Band(3))}, "frequencies are unknown"),
    ],
)
def test_bad_settings_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        Correlator(**{"array": array_with(), "integration_samples": 1, "device": "cpu"} | options)


def test_voltages_of_another_shape_or_type_are_refused():
    correlator = Correlator(array_with(), integration_samples=1, device="cpu")
    with pytest.raises(TypeError, match="not int16"):
        correlator.push(np.zeros((1, 3, 3, 2), np.int16))
    with pytest.raises(ValueError, match="not whole items"):
        correlator.push(np.zeros((1, 3, 2, 2), np.int8))
    with pytest.raises(ValueError, match="that the array does not have"):
        correlator.push(np.zeros((1, 3, 3, 2), np.int8), gaps=[[(0, 1), (0, 4), (0, 1)]])
