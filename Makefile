PYTHON ?= python3
BIN := .venv/bin
# The extra that matches torch's CUDA. On Linux the tests need it even without a GPU, to compile the kernels.
CUDA_EXTRA := import sys, torch; v = torch.version.cuda; print("cu" + (v or "13")[:2] if v or sys.platform == "linux" else "")
LIBRARIES := apt-get update && apt-get install -y libusb-1.0-0 libgl1 libegl1 libglib2.0-0 libgomp1
CHROMIUM := apt-get update && apt-get install -y chromium

.PHONY: setup demo test test-gpu

setup: .venv/ready

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[dev]"
	extra=$$($(BIN)/python -c '$(CUDA_EXTRA)'); [ -z "$$extra" ] || $(BIN)/pip install -e ".[$$extra]"
	@$(BIN)/python -c "import cv2, open3d" 2>/dev/null \
		|| { [ "$$(id -u)" = 0 ] && $(LIBRARIES) && $(BIN)/python -c "import cv2, open3d"; } \
		|| { echo "System libraries are missing. Run: sudo sh -c '$(LIBRARIES)'"; exit 1; }
	touch $@

demo: setup
	$(BIN)/threedswap demo

test: setup
	@command -v chromium >/dev/null || { [ "$$(id -u)" = 0 ] && $(CHROMIUM); } \
		|| { echo "The viewer's tests need chromium on PATH. Run: sudo sh -c '$(CHROMIUM)'"; exit 1; }
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -q

# In the current environment, which needs no nerfstudio. With DATA, as docs/benchmarks.md has it, it also times a whole job.
test-gpu:
	$(PYTHON) -m pytest -q --gpu tests/raster tests/gpu
	$(PYTHON) -m benchmarks.gpu $(if $(DATA),--data "$(DATA)")
