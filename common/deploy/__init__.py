"""The MONAI Deploy application and the service, on one job. Only ``application`` needs the SDK."""
