"""What `import detsdk` offers."""

import detsdk


def test_every_public_name_has_a_docstring_of_its_own():
    texts = {name: getattr(detsdk, name).__doc__ for name in detsdk.__all__}
    # A dataclass without a docstring is given its signature as one.
    assert [name for name, text in texts.items() if not text or text.startswith(f"{name}(")] == []
    assert not hasattr(detsdk, "lokc")
