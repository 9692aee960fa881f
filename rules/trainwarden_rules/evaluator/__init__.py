"""The Processing job that watches every enrolled training job."""
