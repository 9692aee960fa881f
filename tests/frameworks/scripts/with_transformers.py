import transformers
from timed import BATCH, Data, Model, Optimizer, show

model = Model()
arguments = transformers.TrainingArguments(
    "output",
    num_train_epochs=2,
    per_device_train_batch_size=BATCH,
    per_device_eval_batch_size=BATCH,
    gradient_accumulation_steps=2,
    train_sampling_strategy="sequential",
    eval_strategy="steps",
    eval_steps=3,
    save_steps=4,
    report_to=[],
    disable_tqdm=True,
    use_cpu=True,
)
trainer = transformers.Trainer(
    model, arguments, train_dataset=Data(8), eval_dataset=Data(3), optimizers=(Optimizer(model.parameters()), None)
)
trainer.remove_callback(transformers.PrinterCallback)
print("loss", trainer.train().training_loss.hex())
show(model)
