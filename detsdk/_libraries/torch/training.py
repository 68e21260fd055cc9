"""Putting a step together from the backward passes before it and from the optimizer's update."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from detsdk._contracts.steps import Digests, Part, Step, StepListener
from detsdk._libraries.torch import backward_passes, trained_models
from detsdk._libraries.torch.averages import Averages
from detsdk._libraries.torch.backward_passes import Pass, as_one, begun_in, data_of, loss_of
from detsdk._libraries.torch.batches import Batches, is_capturing
from detsdk._libraries.torch.hyperparameters import Hyperparameters, Option
from detsdk._libraries.torch.precision import precision_of
from detsdk._libraries.torch.readings import Number, Reading, finish, unobserved
from detsdk._libraries.torch.steps import local_part
from detsdk._libraries.torch.trained_models import Contents, FrozenWeights, Owners
from detsdk._python import thread_basics
from detsdk._python.modules import loaded
from detsdk._random import lock_state, state_codec

torch = loaded("torch")
#: With more backward passes than this before a step, the earlier ones are kept as one.
_MOST_PASSES = 256


class _Update:
    """What is known of a step that the optimizer has begun."""

    def __init__(self, optimizer: Any) -> None:
        self.all = [each for group in optimizer.param_groups for each in group["params"]]
        trained = [each for each in self.all if each.requires_grad or each.grad is not None]
        self.weights = trained or self.all  # an optimizer need not use gradients
        self.before: Reading | None = None
        self.gradients: Reading | None = None
        self.with_gradients: list[Any] = []
        #: How many passes had led to the gradients. A closure can be called again.
        self.passes: int | None = None
        self.numbers: dict[str, Number] = {}


class _Thread(thread_basics.local):
    update: _Update | None = None
    #: The factor of a `GradScaler`, while it takes a step.
    scale: Number | None = None
    steps = 0

    def __init__(self) -> None:
        self.passes: list[Pass] = []
        #: The last call of `autograd.grad`, for a program that sets the gradients itself.
        self.spare: list[Pass] = []
        #: Weights that have got a gradient from those passes.
        self.witnesses: list[weakref.ref[Any]] = []


class _Trained:
    """What is remembered of an optimizer."""

    def __init__(self) -> None:
        self.roots: list[weakref.ref[Any]] = []
        #: How many weights it had when they were found.
        self.count = -1
        self.frozen, self.averages = FrozenWeights(), Averages((), (), ())
        #: The one that has made it or last used it.
        self.thread = 0


def _weights_of(optimizer: Any) -> Iterable[Any]:
    return (each for group in getattr(optimizer, "param_groups", ()) for each in group["params"])


def _read(weights: Sequence[Any], values: Iterable[Any], *, with_norm: bool = False) -> Reading:
    shares = (trained_models.shares_of("", *pair) for pair in zip(weights, values))
    return Reading([part for each in shares for _, part in each], with_norm=with_norm)


class Training:
    """Hears of each backward pass and update, and hands the steps to a listener."""

    def __init__(self, listener: StepListener) -> None:
        self.listener, self.thread = listener, _Thread()
        self.batches = Batches(listener, self._is_weight)
        self._optimizers: weakref.WeakKeyDictionary[Any, _Trained] = weakref.WeakKeyDictionary()
        self._owners, self._hyperparameters = Owners(), Hyperparameters()
        self._has_steps = False
        listener.carry("torch", self._save_passes)

    def _save_passes(self) -> object:
        with unobserved():
            self._drop_unused_passes()
            plain = backward_passes.to_plain(self.thread.passes)
        return plain and state_codec.encode(plain)

    def _take_up_passes(self) -> None:
        """Count a stopped job's passes, if this one has got their gradients from it."""
        if (saved := self.listener.carried("torch")) and not self.thread.passes:
            weights = (each for optimizer in self._own() for each in _weights_of(optimizer))
            if any(each.grad is not None for each in weights):
                self.thread.passes = backward_passes.from_plain(state_codec.decode(saved))

    def add(self, optimizer: Any) -> None:
        """Hear of an optimizer."""
        self._optimizers.setdefault(optimizer, _Trained()).thread = thread_basics.get_ident()

    def _alive(self) -> list[Any]:
        known = (each() for each in self._optimizers.keyrefs())  # another thread may add one
        return [each for each in known if each is not None]

    def _own(self) -> list[Any]:
        """This thread's optimizers. Reading a gradient while its thread drops it crashes torch."""
        own = thread_basics.get_ident()
        return [each for each in self._alive() if self._optimizers[each].thread == own]

    def _is_weight(self, tensor: Any) -> bool:
        if isinstance(tensor, torch.nn.Parameter):
            return True
        weights = (each for optimizer in self._alive() for each in _weights_of(optimizer))
        return tensor.requires_grad and any(each is tensor for each in weights)

    def begin_backward(self, losses: Sequence[Any]) -> Pass | None:
        """Hear that the backward pass of these tensors is about to run."""
        caller = self.batches.thread
        with self.listener.guarded("the loss"), unobserved():
            self._drop_unused_passes()
            self._take_up_passes()
            tensors = [each for each in losses if torch.is_tensor(each)]
            numbers = [Number(e) for e in tensors if e.numel() == 1 and e.is_floating_point()]
            if not self._has_steps and lock_state.on_fact and (precision := precision_of(tensors)):
                lock_state.note_fact("setting", "precision", precision)
            caller.reached = []
            return Pass(list(caller.running), Reading(tensors), numbers)
        return None

    def end_backward(self, begun: Pass | None, *, is_kept: bool = True) -> None:
        """Hear that it has run, or with None that it has failed. `autograd.grad` is not kept."""
        caller = self.batches.thread
        reached, caller.reached = caller.reached or [], None
        if begun is not None:
            with self.listener.guarded("the loss"), unobserved():
                for calls in {id(each): each for each in reversed(reached)}.values():
                    begun.calls.extend(calls)
                if is_kept:
                    self._add_pass(begun)
                else:
                    self.thread.spare = [begun]

    def _drop_unused_passes(self) -> None:
        """Forget passes whose gradients were thrown away, as those of a saliency map are."""
        thread = self.thread
        are_gone = all(getattr(each(), "grad", None) is None for each in thread.witnesses)
        if thread.witnesses and are_gone and thread.update is None:
            thread.passes = []

    def _add_pass(self, new: Pass) -> None:
        thread = self.thread
        if len(thread.passes) >= _MOST_PASSES:
            thread.passes = [as_one(thread.passes)]
        thread.passes.append(new)
        thread.witnesses = []
        for optimizer in self._own():
            found = next((each for each in _weights_of(optimizer) if each.grad is not None), None)
            thread.witnesses += [] if found is None else [weakref.ref(found)]

    def begin_update(self, optimizer: Any, *, is_over: bool = False) -> None:
        """Hear that the optimizer is about to take a step, or has taken it unseen."""
        self.thread.update = None
        with self.listener.guarded("the weights"), unobserved():
            if is_capturing():
                raise RuntimeError("a CUDA graph is replayed without Python")
            self.add(optimizer)
            self._take_up_passes()
            update = self.thread.update = _Update(optimizer)
            if not (self._has_steps or is_over):
                update.before = _read(update.weights, update.weights)
            groups = optimizer.param_groups
            if groups and (rate := groups[0].get("lr")) is not None:
                update.numbers["learning_rate"] = Number(rate)
            if (scale := getattr(optimizer, "grad_scale", None)) is not None:
                update.numbers["gradient_scale"] = Number(scale)  # a fused step removes it

    def read_gradients(self) -> None:
        """Look at the gradients, unless that has been done in this step."""
        if (update := self.thread.update) is not None and update.passes is None:
            update.passes = len(self.thread.passes or self.thread.spare)
            with self.listener.guarded("the gradients"), unobserved():
                own = update.with_gradients = [e for e in update.weights if e.grad is not None]
                update.gradients = _read(own, (each.grad for each in own), with_norm=True)

    def end_update(self, optimizer: Any) -> None:
        """Report the step that the optimizer has taken."""
        self.read_gradients()
        thread, step = self.thread, None
        update, thread.update = thread.update, None
        passes = thread.passes or thread.spare
        thread.passes, thread.spare, thread.witnesses = [], [], []
        thread.steps += 1
        with self.listener.guarded("the weights"), unobserved():
            self.batches.thread.frozen.clear()  # or a resumed job would know less
            if not passes and (running := self.batches.thread.running):
                passes = [Pass(list(running), None, [])]  # its backward pass is compiled too
            step = update and self._step(optimizer, update, passes)
        if step:
            self._has_steps, self.batches.autocast = True, None
            self.listener.on_step(step)

    def _contents(self, optimizer: Any, update: _Update, passes: list[Pass]) -> Contents:
        modules = (call.module() for each in passes for call in each.calls if call.module)
        called = list({id(each): each for each in modules if each is not None}.values())
        trained = self._optimizers[optimizer]
        is_first = trained.count < 0
        if trained.count != len(update.all):
            trained.count = len(update.all)
            trained.roots = list(
                map(weakref.ref, self._owners.of(update.all, called, self.thread.steps))
            )
            with self.listener.guarded("the moving averages"):
                models = [root for each in trained.roots if (root := each()) is not None]
                weights = {id(e) for each in self._alive() for e in _weights_of(each)}
                trained.averages = Averages(models, self._owners.outermost(), weights)
        roots = [root for each in trained.roots if (root := each()) is not None]
        contents = Contents([*roots, *called])
        if is_first and lock_state.on_fact is not None:
            with self.listener.guarded("the hyperparameters"):
                self._hyperparameters.note(optimizer, contents.layers, self._options(update))
        return contents

    def _options(self, update: _Update) -> list[Option]:
        group = _group()
        return [
            ("world size", group.get_world_size() if group else 1),
            ("backward passes in a step", max(update.passes or 0, 1)),
            ("loss scaling", self.thread.scale is not None),
            *(("autocast", each.removeprefix("torch.")) for each in self.batches.autocast or ()),
        ]

    def _step(self, optimizer: Any, update: _Update, passes: list[Pass]) -> Step:
        weights = _read(update.weights, update.weights)
        contents = Contents(())
        with self.listener.guarded("the buffers and the names of tensors"):
            contents = self._contents(optimizer, update, passes)
        names = contents.names
        for number, each in enumerate(update.all):
            if id(each) not in names:
                names[id(each)] = f"parameter {number}"
        trained = set(map(id, update.weights))
        idle = {id(e): e for e in (*contents.frozen, *update.all) if id(e) not in trained}
        with self.listener.guarded("the moving averages"):
            known = set(map(id, contents.buffers))
            for name, each in self._optimizers[optimizer].averages.tensors():
                if id(each) not in known:
                    names.setdefault(id(each), name)
                    idle[id(each)] = each
        frozen, cache = list(idle.values()), self._optimizers[optimizer].frozen
        buffers, samples = Reading(contents.buffers), cache.begin(frozen)
        numbers = {**update.numbers, **({"scale": self.thread.scale} if self.thread.scale else {})}
        begun = [weights, buffers, samples, update.before, update.gradients, *numbers.values()]
        finish([*filter(None, begun), *begun_in(passes)])

        places = {key: number for number, key in enumerate(names)}

        def part(tensors: Sequence[Any], reading: Reading) -> Digests:
            """In the model's order, which the optimizer's groups need not keep."""
            own = [
                (places[id(each)], name)
                for each in tensors
                for name, _ in trained_models.shares_of(names[id(each)], each, each)
            ]
            order, digests = sorted(range(len(own)), key=lambda i: own[i][0]), reading.digests
            ordered = tuple(own[i][1] for i in order), [digests[i] for i in order]
            return Digests(*ordered, reading.is_on_device)

        parts: dict[Part, Digests] = {"data": data_of(passes), "loss": loss_of(passes)}
        if update.gradients:
            parts["gradients"] = part(update.with_gradients, update.gradients)
        parts["weights"] = part(update.weights, weights)
        parts["buffers"] = Digests(
            tuple(names[id(each)] for each in (*contents.buffers, *frozen)),
            buffers.digests + cache.digests(frozen, samples),
            buffers.is_on_device or samples.is_on_device,
        )
        return Step(
            parts,
            _numbers_of(update, passes, {name: each.value for name, each in numbers.items()}),
            weights=list(map(local_part, update.all)),
            buffers=list(map(local_part, contents.buffers)),
            rank=str(group.get_rank()) if (group := _group()) else None,
            weights_before=part(update.weights, update.before) if update.before else None,
        )


def _group() -> Any:
    distributed = torch.distributed
    return distributed if distributed.is_available() and distributed.is_initialized() else None


def _numbers_of(update: _Update, passes: list[Pass], read: dict[str, float]) -> dict[str, float]:
    """Under accumulation the loss is the sum, since the gradients are that sum's."""
    numbers = {}
    if losses := [number.value for each in passes[: update.passes] for number in each.numbers]:
        numbers["loss"] = sum(losses) / (read.get("scale") or 1.0)
    if update.gradients and update.with_gradients:
        numbers["gradient_norm"] = update.gradients.norm / (read.get("gradient_scale") or 1.0)
    if "learning_rate" in read:
        numbers["learning_rate"] = read["learning_rate"]
    return numbers
