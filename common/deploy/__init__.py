"""The MONAI Deploy application. Only ``application`` needs the SDK."""
