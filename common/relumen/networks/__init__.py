"""Network architectures, independent of any modality's intensity scaling."""
