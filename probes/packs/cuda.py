"""The errors of CUDA, its libraries and NVIDIA's driver, whichever framework passes them on."""

from probes.registry.pack import NativeLibrary, Pack
from probes.registry.phrase import Phrase

_XID = r"NVRM: Xid \((?P<device>[^)]+)\): "
_SIZE = r"[\d.]+ (?:[KMGT]iB|bytes)"
_TORCH_SIZES = (
    rf"(?: Tried to allocate (?P<requested>{_SIZE}))?"
    rf"(?:\. GPU (?P<device>\d+) has a total capa\w+ of (?P<capacity>{_SIZE}) of which"
    rf" (?P<free>{_SIZE}) is free\..* (?P<allocated>{_SIZE}) is allocated by PyTorch,.*"
    rf" (?P<unused>{_SIZE}) is reserved by PyTorch but unallocated)?"
)

PACK = Pack(
    native_libraries=(
        NativeLibrary("the GPU's driver", r"^lib(?:cuda|amdhip64)\.so", drives_device=True),
    ),
    gpu_packages=("torch", "jaxlib", "tensorflow", "cupy", "triton", "flash_attn", "xformers"),
    phrases=(
        Phrase("gpu-hardware", rf"{_XID}(?P<xid>48|64|74|79|94|95|119|120|140),", "fatal"),
        Phrase("gpu-hardware", r"uncorrectable (?:ECC|NVLink) error (?:encountered|detected)"),
        Phrase(
            "gpu-hardware", r"CUDA_ERROR_(?:ECC|NVLINK)_UNCORRECTABLE|GPU has fallen off the bus"
        ),
        Phrase("gpu-hardware", r"GPU is lost|Unable to determine the device handle for GPU"),
        Phrase(
            "gpu-assert", r"block: \[[\d,]+\], thread: \[[\d,]+\] Assertion `(?P<check>.*)` failed"
        ),
        Phrase("closing", r"^For debugging consider passing |^Compile with `TORCH_USE_CUDA_DSA`"),
        Phrase("gpu-assert", r"device-side assert triggered|CUDA_ERROR_ASSERT"),
        Phrase(
            "gpu-illegal-access",
            r"an illegal memory access was encountered|CUDA_ERROR_ILLEGAL_ADDRESS",
        ),
        Phrase(
            "gpu-illegal-access", r"CUDA error: misaligned address|CUDA_ERROR_MISALIGNED_ADDRESS"
        ),
        Phrase("gpu-illegal-access", r"cudaErrorIllegalAddress|Memory access fault by GPU node"),
        Phrase("gpu-illegal-access", rf"{_XID}(?P<xid>13|31|43),"),
        Phrase(
            "gpu-mismatch",
            r"no kernel image is available for execution|CUDA_ERROR_NO_BINARY_FOR_GPU",
        ),
        Phrase("gpu-mismatch", r"CUDA driver version is insufficient for CUDA runtime version"),
        Phrase("gpu-mismatch", r"The NVIDIA driver on your system is too old"),
        Phrase(
            "gpu-mismatch",
            r"PTX was compiled with an unsupported toolchain|UNSUPPORTED_PTX_VERSION",
        ),
        Phrase(
            "gpu-mismatch",
            r"Driver/library version mismatch|unsupported display driver / cuda driver",
        ),
        Phrase("gpu-mismatch", r"forward compatibility was attempted on non supported HW"),
        Phrase("gpu-mismatch", r"Loaded runtime CuDNN library: \S+ but source was compiled with"),
        Phrase(
            "gpu-mismatch",
            r"cuDNN version incompatibility|CUDNN_STATUS_\w*(?:VERSION|ARCH)_MISMATCH",
        ),
        Phrase("gpu-mismatch", r"The detected CUDA version \S+ mismatches the version"),
        Phrase("gpu-mismatch", r"were compiled with different CUDA (?:major )?versions"),
        Phrase("gpu-mismatch", r"Installed CUDA version \S+ does not match the version torch was"),
        Phrase("gpu-mismatch", r"with CUDA capability sm_\w+ is not compatible with the current"),
        Phrase("gpu-mismatch", r"CUDA error: invalid device function|CUBLAS_STATUS_ARCH_MISMATCH"),
        Phrase("gpu-out-of-memory", rf"(?:CUDA|HIP|XPU) out of memory\.{_TORCH_SIZES}"),
        Phrase(
            "gpu-out-of-memory",
            r"(?:CUDA|HIP) error: out of memory|Cuda failure \d* ?'out of memory'",
        ),
        # TensorFlow and JAX then ask for less, and raise an error of their own if that fails too.
        Phrase("gpu-out-of-memory", r"failed to alloc.* CUDA_ERROR_OUT_OF_MEMORY", "warning"),
        Phrase("gpu-out-of-memory", r"CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"),
        Phrase("gpu-out-of-memory", r"(?:CUBLAS|CUDNN|CUSPARSE)_STATUS_ALLOC_FAILED"),
        Phrase(
            "gpu-out-of-memory",
            r"cuda runtime error \(2\) : out of memory|Error \[CUDA\]: out of memory",
        ),
        Phrase("gpu-out-of-memory", r"OutOfMemoryError: Out of memory allocating [\d,]+ bytes"),
        Phrase(
            "vague-error",
            r"CU(?:BLAS|DNN)_STATUS_(?:EXECUTION_FAILED|INTERNAL_ERROR|NOT_INITIALIZED)",
        ),
        Phrase(
            "vague-error",
            r"unspecified launch failure|CUDA error: unknown error|CUDA_ERROR_LAUNCH_FAILED",
        ),
        # The program's own stray access to a peer's memory gives this too.
        Phrase("vague-error", r"Invalid access of peer GPU memory over nvlink or a hardware"),
    ),
)
