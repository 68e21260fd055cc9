"""What compare_ranks() reads of a Gluon model."""

from support import fresh, needs

from detsdk._verify.ranks import _state_of, report_on


@needs("mxnet")
@fresh
def test_the_rank_with_another_gluon_weight_is_named():
    import mxnet as mx

    layer = mx.gluon.nn.Dense(2, in_units=3, prefix="head_")
    layer.initialize()
    usual = _state_of(layer)
    assert (report_on([usual, _state_of(layer)]).ok, len(usual["weights"])) == (True, 2)
    layer.bias.set_data(layer.bias.data() + 1)
    report = report_on([usual, _state_of(layer), usual])
    [difference] = report.differences
    assert (report.odd_ranks, "head_bias" in difference.name) == ((1,), True)
    assert str(report).splitlines()[-1].startswith("Next: Look for a step that only some ranks")
