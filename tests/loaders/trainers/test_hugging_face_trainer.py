"""What Hugging Face's Trainer gives its model, and what it refuses. One process."""

import json

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

from flowdc.errors import InputError
from flowdc.loaders import DataStream, Packer
from tests.support.streams import flat
from tests.support.tokens import LOSSLESS, VOCABULARY, json_source, make_loader, numbered


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.seen = []

    def forward(self, rows, labels=None):
        self.seen.append(rows.tolist())
        return {"loss": 0 * self.weight.sum() + rows.float().mean(), "logits": rows}


def stream(count=10, batch_size=4, **options):
    samples = [{"rows": n, "labels": n, "__key__": str(n)} for n in range(count)]
    return DataStream(samples, batch_size, **{"packer": Packer()} | options)


def numbers(loader):
    return [batch["rows"].tolist() for batch in loader]


@pytest.fixture
def make_trainer(tmp_path):
    def make(training=None, model=None, collator=None, evaluation=None, **arguments):
        quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True}
        arguments = TrainingArguments(tmp_path, **quiet | arguments)
        return Trainer(model or Model(), arguments, collator, training, evaluation)

    return make


def test_a_language_model_learns_each_target_once(make_trainer, tmp_path):
    source = json_source(tmp_path, numbered("text ", 3))
    options = {"batch_size": 2, "seq_len": 16, "return_positions": True, **LOSSLESS}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(VOCABULARY), num_hidden_layers=1, **sizes))
    inputs, targets, positions, _ = make_loader(source, **options).next_batch()
    assert -100 in targets
    logits = model(inputs, position_ids=positions, use_cache=False).logits
    expected = torch.nn.functional.cross_entropy(logits.transpose(1, 2), targets).item()
    loader = make_loader(source, token_dtype="int32", **options)
    result = make_trainer(loader, model, max_steps=1).train()
    assert result.training_loss == pytest.approx(expected, rel=1e-6)


def test_the_collator_gets_the_samples_of_a_stream_without_a_packer(make_trainer):
    def doubled(samples):
        return {"rows": torch.tensor([2 * sample["rows"] for sample in samples])}

    trainer = make_trainer(stream(packer=None), collator=doubled, num_train_epochs=1)
    trainer.train()
    assert flat(trainer.model.seen) == [2 * n for n in flat(numbers(stream()))]


def test_evaluation_alone_needs_attach_and_weighs_each_sample_alike(make_trainer):
    trainer, held_out = make_trainer(), stream(shuffle=False)
    with pytest.raises(InputError, match=r"attach\(trainer\)"):
        trainer.evaluate(held_out)
    held_out.attach(trainer)
    assert trainer.evaluate(held_out)["eval_loss"] == pytest.approx(4.5)
    assert trainer.predict(held_out).predictions.tolist() == list(range(10))


def test_a_checkpoint_without_the_loaders_place_goes_on_by_its_steps(make_trainer, tmp_path):
    options = {"per_device_train_batch_size": 1, "collator": lambda batches: batches[0]}
    (whole := make_trainer(stream(), save_steps=4, **options)).train()
    path = tmp_path / "checkpoint-4/trainer_state.json"
    state = json.loads(path.read_text())
    del state["stateful_callbacks"]["LoaderPlace"]
    path.write_text(json.dumps(state))
    (resumed := make_trainer(stream(), save_steps=4, **options)).train(str(path.parent))
    assert resumed.model.seen == whole.model.seen[4:]


def test_other_data_needs_ignore_data_skip(make_trainer, tmp_path):
    make_trainer(stream(), save_steps=4).train()
    checkpoint = str(tmp_path / "checkpoint-4")
    with pytest.raises(InputError, match=r"other samples.*ignore_data_skip"):
        make_trainer(stream(9)).train(checkpoint)
    (trainer := make_trainer(stream(9), ignore_data_skip=True)).train(checkpoint)
    (expected := stream(9)).set_epoch(1)
    assert trainer.model.seen[:3] == numbers(expected)


def test_a_run_by_epochs_keeps_its_global_batch(make_trainer, tmp_path):
    make_trainer(stream(), save_steps=4).train()
    with pytest.raises(InputError, match="had 4 samples, and now has 8"):
        make_trainer(stream(), gradient_accumulation_steps=2).train(str(tmp_path / "checkpoint-4"))


@pytest.mark.parametrize(
    ("of_stream", "of_trainer", "complaint"),
    [
        ({}, {"per_device_train_batch_size": 32}, "Make the two equal"),
        ({"batch_size": 1}, {}, "Make the two equal"),
        ({}, {"collator": lambda samples: samples[0]}, "Leave out data_collator"),
        ({"packer": lambda samples: (1, 2)}, {}, "needs a dict"),
        ({"rank": 0, "world_size": 2}, {}, "runs 1 cop"),
        ({"endless": True}, {"max_steps": 9, "save_strategy": "epoch"}, "cannot tell its epochs"),
    ],
)
def test_what_would_go_wrong_unseen_is_refused(make_trainer, of_stream, of_trainer, complaint):
    with pytest.raises(InputError, match=complaint):
        make_trainer(stream(**of_stream), **of_trainer).train()


def test_one_loader_cannot_be_evaluated_while_it_is_trained_on(make_trainer):
    both = stream()
    with pytest.raises(InputError, match="Make a second one"):
        make_trainer(both, evaluation=both, eval_strategy="steps", eval_steps=1).train()
