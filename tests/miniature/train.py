"""Train the miniature: `python -m tests.miniature.train WORK tests/fixtures/miniature`.

WORK holds the checkpoints, and a stopped run resumes from them.
"""

import math
import random
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from diffusers.models.attention_processor import AttnProcessor2_0

from benchmarks.diffusion_shapes import PATTERNS, Paint, Shape, orbit
from tests.miniature.networks import CLIP_PREPROCESS, SIZE, Networks

SHEETS = 2500
SHEET = 4
"""Shapes that share one paint."""
STEPS = {"vae": 6000, "clip": 2500, "diffusion": 4700}


def make_data():
    """Pictures on grey, depth hints, and for each sheet its captions: full, pattern alone, and empty."""
    rng = random.Random(0)
    images, conditionings, captions = [], [], []
    for _ in range(SHEETS):
        paint = Paint.draw(rng, rng.choices(PATTERNS, (3, 3, 3, 2, 1))[0])
        captions.append((paint.caption, paint.pattern, ""))
        for _ in range(SHEET):
            camera = orbit(rng.uniform(0, math.tau), rng.uniform(-0.1, 0.6), SIZE, rng.uniform(1.05, 1.4))
            view = Shape.draw(rng).view(paint, camera)
            inverse_depth = 1 / view.depth.where(view.mask > 0, view.depth.max())
            inverse_depth = (inverse_depth - inverse_depth.min()) / (inverse_depth.max() - inverse_depth.min())
            layers = torch.cat([(view.rgb - 0.5).permute(2, 0, 1), 0.25 + 0.75 * inverse_depth[None]]) * view.mask
            layers = F.avg_pool2d(layers, 3, 1, 1)
            images.append(((layers[:3] + 0.5) * 255).round().byte())
            conditionings.append((layers[3:] * 255).round().byte())
    return {"images": torch.stack(images), "hints": torch.stack(conditionings), "captions": captions}


def cached(path, make):
    if not path.exists():
        torch.save(make(), path)
    return torch.load(path)


def fit(name, module, loss_of, work, rate):
    """Muon on the hidden matrices and AdamW on the rest, at a rate that is flat and then falls to zero."""
    module.to(memory_format=torch.channels_last)
    hidden = [
        p for key, p in module.named_parameters() if p.ndim > 1 and min(p.shape[:2]) > 8 and "embedding" not in key
    ]
    rest = [p for p in module.parameters() if all(p is not other for other in hidden)]

    def flat(weight):
        return weight.movedim(1, -1).reshape(len(weight), -1)

    matrices = [flat(p.data) for p in hidden]  # Views, because the weights are channels-last.
    optimisers = [
        torch.optim.Muon(matrices, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, betas=(0.9, 0.99), weight_decay=0.0, fused=True),
    ]
    path, done, steps = work / f"{name}.pt", 0, STEPS[name]
    if path.exists():
        saved = torch.load(path)
        done = saved["step"]
        for part, state in zip([module, *optimisers], saved["states"], strict=True):
            part.load_state_dict(state)
    total, start = 0.0, time.process_time()
    for step in range(done + 1, steps + 1):
        torch.manual_seed(step)
        with torch.autocast("cpu", torch.bfloat16):
            loss = loss_of(step)
        module.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        for matrix, parameter in zip(matrices, hidden, strict=True):
            matrix.grad = flat(parameter.grad)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min(step / 30, 1, (steps + 1 - step) / (0.4 * steps))
            optimiser.step()
        total += loss.item()
        if step % 100 == 0:
            print(f"{name} {step}/{steps}: loss {total / 100:.4f}, {time.process_time() - start:.0f} s", flush=True)
            total = 0.0
            states = [part.state_dict() for part in (module, *optimisers)]
            torch.save({"step": step, "states": states}, path.with_suffix(".part"))
            path.with_suffix(".part").replace(path)


def signed(images):
    return (images / 127.5 - 1).contiguous(memory_format=torch.channels_last)


def train_vae(vae, data, work):
    def loss_of(step):
        images = signed(data["images"][torch.randint(SHEETS * SHEET, (4,))])
        posterior = vae.encode(images).latent_dist
        latents = posterior.mean + 0.05 * torch.randn_like(posterior.mean)
        error = F.l1_loss(vae.decode(latents).sample.float(), images)
        return error + 4e-3 * latents.float().square().mean() + 1e-3 * (posterior.logvar.float() + 6).square().mean()

    fit("vae", vae, loss_of, work, 4e-3)


def train_clip(networks, data, work):
    tokens = networks.tokenize([caption for captions in data["captions"] for caption in captions]).view(SHEETS, 3, -1)
    mean, std = (torch.tensor(CLIP_PREPROCESS[key]).view(3, 1, 1) for key in ("mean", "std"))

    def loss_of(step):
        chosen = torch.randint(SHEETS * SHEET, (64,))
        images = F.avg_pool2d(data["images"][chosen].roll(torch.randint(-4, 5, (2,)).tolist(), (2, 3)) / 255, 2)
        texts = tokens[chosen // SHEET, (torch.rand(64) < 0.25).long()]
        seen, read, scale = networks.clip((images - mean) / std, texts)
        logits, labels = scale * seen @ read.T, torch.arange(64)
        return (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2

    fit("clip", networks.clip, loss_of, work, 3e-3)
    return tokens


class SheetAttention(AttnProcessor2_0):
    """Ordinary self-attention over `shapes` consecutive pictures, as if they lay far apart in one.

    A picture this small fits in the convolutions' reach, which would leave self-attention with nothing to learn.
    """

    shapes = 1

    def __call__(self, attn, hidden_states, encoder_hidden_states=None, attention_mask=None):
        if attn.is_cross_attention:
            return super().__call__(attn, hidden_states, encoder_hidden_states)
        sheets = hidden_states.reshape(len(hidden_states) // self.shapes, -1, hidden_states.shape[-1])
        return super().__call__(attn, sheets).reshape(hidden_states.shape)


def train_diffusion(networks, data, tokens, work):
    with torch.no_grad():
        texts = networks.text_encoder()(tokens.flatten(0, 1)).last_hidden_state.unflatten(0, (SHEETS, 3))
        with torch.autocast("cpu", torch.bfloat16):
            latents = cached(
                work / "latents.pt",
                lambda: torch.cat([networks.vae.encode(signed(x)).latent_dist.mean for x in data["images"].split(16)]),
            ).float()
    networks.vae.register_to_config(scaling_factor=round(1 / latents.std().item(), 4))
    latents *= networks.vae.config.scaling_factor
    attention = SheetAttention()
    networks.unet.set_attn_processor(attention)
    sheets = 6

    def loss_of(step):
        attention.shapes = SHEET if step % 2 else 1
        count = sheets * SHEET // attention.shapes
        first = torch.randint(SHEETS * SHEET // attention.shapes, (count, 1)) * attention.shapes
        chosen = (first + torch.arange(attention.shapes)).flatten()
        times = ((torch.arange(count) + torch.rand(count)) / count * 999).long().repeat_interleave(attention.shapes)
        wording = torch.multinomial(torch.tensor([0.45, 0.3, 0.25]), count, True).repeat_interleave(attention.shapes)
        text, clean = texts[chosen // SHEET, wording], latents[chosen]
        noise = torch.randn_like(clean)
        noisy = networks.scheduler.add_noise(clean, noise, times).contiguous(memory_format=torch.channels_last)
        conditioning = (data["hints"][chosen] / 255).expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
        down, mid = networks.controlnet(noisy, times, text, conditioning, return_dict=False)
        output = networks.unet(
            noisy, times, text, down_block_additional_residuals=down, mid_block_additional_residual=mid
        )
        return F.mse_loss(output.sample.float(), networks.scheduler.get_velocity(clean, noise, times))

    fit("diffusion", torch.nn.ModuleList([networks.unet, networks.controlnet]), loss_of, work, 3e-3)


def main(work, folder):
    work.mkdir(parents=True, exist_ok=True)
    networks = Networks.untrained()
    data = cached(work / "data.pt", make_data)
    train_vae(networks.vae, data, work)
    tokens = train_clip(networks, data, work)
    train_diffusion(networks, data, tokens, work)
    networks.save(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
