"""Rules for the ops of the ``com.microsoft`` domain that ONNX Runtime's optimisers and quantisers write.

ONNX Runtime's CPU kernels define them.
"""
