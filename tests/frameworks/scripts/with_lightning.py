import lightning
from timed import Model, Optimizer, SlowToSave, loader, show


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def validation_step(self, batch):
        self.model(**batch)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["slow"] = SlowToSave()

    def configure_optimizers(self):
        return Optimizer(self.parameters())


module = Module()
trainer = lightning.Trainer(
    max_epochs=2, accumulate_grad_batches=2, logger=False, enable_progress_bar=False, enable_model_summary=False
)
trainer.fit(module, loader(8), loader(3))
show(module)
