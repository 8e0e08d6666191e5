import concurrent.futures
import os
import stat

import numpy as np
import pytest

import xlacore as xc
from support import assert_same, build, compile_with, run_python
from xlacore._jaxlib import _client
from xlacore.runtime._compile._cache import Cache, key_of

X = np.float32([1, 2, 3])


@pytest.fixture(autouse=True)
def folder(cache_folder):
    return cache_folder


@pytest.fixture
def compilations(monkeypatch):
    """A list that grows each time XLA's compiler is called."""
    calls, real = [], _client.Client.compile
    monkeypatch.setattr(_client.Client, "compile", lambda *a: calls.append(a) or real(*a))
    return calls


def scaling(factor=2, backend="cpu", **options):
    return compile_with(build(lambda b, x: x * factor, X), backend, **options)


def test_the_same_program_is_compiled_once_wherever_its_source_is(compilations, folder):
    scaling()
    cached = build(lambda b, x: x * 2, X).Compile(backend="cpu")
    assert (len(compilations), len(list(folder.iterdir()))) == (1, 1)
    assert_same(cached(X), 2 * X)
    assert "multiply" in cached.get_hlo_modules()[0].to_string()


def test_what_came_from_the_cache_can_be_saved(tmp_path):
    scaling()
    scaling().save(tmp_path / "saved")
    assert_same(xc.load_executable(tmp_path / "saved")(X), 2 * X)


def test_a_change_of_program_or_options_is_a_miss(compilations):
    two = xc.get_local_backend("cpu", device_count=2)
    changes = [
        {},
        {"factor": 3},
        {"donated_arguments": [0]},
        {"xla_options": {"xla_cpu_prefer_vector_width": 128}},
        {"backend": two, "num_replicas": 2},
        {"backend": two, "device_assignment": [two.devices()[1:]]},
    ]
    for change in changes * 2:
        executable = scaling(**change)
        results = xc.execute_with_python_values_replicated(
            executable, [[X]] * executable.num_replicas()
        )
        assert_same(results[-1], change.get("factor", 2) * X)
    assert len(compilations) == len(changes)


def test_large_constants_count_in_full():
    for middle in (1, 2):
        weights = np.arange(100_000, dtype="f4")
        weights[50_000] = middle
        program = build(lambda b, x, weights=weights: x * weights, "f32[]")
        assert_same(program.Compile(backend="cpu")(1), weights)


@pytest.mark.parametrize("name", ["jaxlib_version", "processor_identity"])
def test_another_jaxlib_or_processor_is_a_miss(name, compilations, monkeypatch):
    scaling()
    real = getattr(_client, name)()
    monkeypatch.setattr(_client, name, lambda: real + real[-1:])
    scaling()
    assert len(compilations) == 2


def test_new_processes_share_entries_unless_xla_flags_differ(folder):
    code = "assert build(lambda b, x: x * 2, 'f32[]').Compile(backend='cpu')(2) == 4"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(run_python, [code] * 2))
    run_python(f"from xlacore._jaxlib._client import Client; del Client.compile; {code}")
    assert len(list(folder.iterdir())) == 1
    run_python(code, XLA_FLAGS="--xla_cpu_enable_fast_math=true")
    assert len(list(folder.iterdir())) == 2


DAMAGE = {
    "empty": lambda entry, other: entry.write_bytes(b""),
    "truncated": lambda entry, other: entry.write_bytes(entry.read_bytes()[:-9]),
    "flipped": lambda entry, other: entry.write_bytes(entry.read_bytes().replace(b"ELF", b"ELK")),
    "another program's": lambda entry, other: entry.write_bytes(other.read_bytes()),
    "not code": lambda entry, other: Cache.open().write(entry.stem, b"words"),
    "open to others": lambda entry, other: entry.chmod(0o666),
    "a pipe": lambda entry, other: (entry.unlink(), os.mkfifo(entry)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_entry_is_compiled_again_and_replaced(damage, folder, compilations):
    scaling(3)
    (other,) = folder.iterdir()
    scaling()
    (entry,) = set(folder.iterdir()) - {other}
    DAMAGE[damage](entry, other)
    for _ in range(2):
        assert_same(scaling()(X), 2 * X)
    assert len(compilations) == 3


def test_it_is_private(folder):
    scaling()
    assert [stat.S_IMODE(p.stat().st_mode) for p in (folder, *folder.iterdir())] == [0o700, 0o600]
    folder.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="not used: other users can write to it"):
        assert_same(scaling(3)(X), 3 * X)
    assert len(list(folder.iterdir())) == 1


def test_a_folder_that_cannot_be_made_costs_only_a_warning(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XLACORE_CACHE_DIR", str(tmp_path / "file"))
    with pytest.warns(RuntimeWarning, match="is not used"):
        assert_same(scaling()(X), 2 * X)


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setenv("XLACORE_CACHE_MB", "0.0035")
    cache, keys = Cache.open(), list(map(key_of, range(5)))
    (folder / "notes.txt").write_text("not the cache's")
    for age, key in enumerate(keys[:3]):
        cache.write(key, bytes(1000))
        os.utime(folder / f"{key}.entry", (age, age))
    cache.read(keys[0])
    cache.write(keys[3], bytes(1000))
    cache.write(keys[4], bytes(4000))
    assert [cache.read(key) is not None for key in keys] == [True, False, True, True, False]
    cache.clear()
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_a_reader_never_sees_half_of_a_write():
    cache, key, versions = Cache.open(), key_of("shared"), [bytes([i]) * 10**6 for i in range(4)]

    def write_and_read(data):
        cache.write(key, data)
        return cache.read(key) in versions

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, versions * 10))


def test_python_calls_and_dumps_are_always_compiled(folder, tmp_path):
    for factor in (2, 3):
        xc.register_custom_call_target("cached scale", lambda x, factor=factor: factor * x)
        calling = build(lambda b, x: b.CustomCall("cached scale", [x], b.GetShape(x)), X)
        assert_same(calling.Compile(backend="cpu")(X), factor * X)
    scaling(xla_dump_to=tmp_path / "dump")
    assert not folder.exists()


def test_the_switch(folder, monkeypatch):
    monkeypatch.setenv("XLACORE_CACHE", "off")
    scaling()
    assert not folder.exists()
    monkeypatch.setenv("XLACORE_CACHE", "maybe")
    with pytest.raises(xc.ArgumentError, match="XLACORE_CACHE must be on or off"):
        scaling()


def test_many_writes_share_one_listing_and_keep_to_the_limit(tmp_path, monkeypatch):
    cache, listings, files = Cache(tmp_path, 100_000), [], Cache.files
    monkeypatch.setattr(Cache, "files", lambda self: listings.append(self) or files(self))
    for number in range(300):
        cache.write(f"{number:064x}", bytes(468))
        assert len(list(tmp_path.iterdir())) <= 200
    assert len(listings) <= 31
