"""3DSwapping's Eq. 1 to 8 as written, on stock networks: one view after another, one prediction at a time."""

import open_clip
import torch
from diffusers import ControlNetModel, DDIMScheduler, UNet2DConditionModel

from threedswap_ns.editing.diffusion.clip import load_open_clip


class WeightedAttention:
    """Eq. 1, on the hidden states that other pictures had at this layer."""

    def __init__(self, owner, name, share):
        self.owner, self.name, self.share = owner, name, share

    def __call__(self, attn, hidden_states, encoder_hidden_states=None, attention_mask=None):
        def attention(source):
            query, key = attn.head_to_batch_dim(attn.to_q(hidden_states)), attn.head_to_batch_dim(attn.to_k(source))
            scores = (query @ key.mT * attn.scale).softmax(-1)
            return attn.batch_to_head_dim(scores @ attn.head_to_batch_dim(attn.to_v(source)))

        self.owner.states[self.name] = hidden_states
        result = attention(hidden_states)
        if references := self.owner.references:
            others = sum(attention(states[self.name]) / len(references) for states in references)
            result = self.share * result + (1 - self.share) * others
        return attn.to_out[0](result)


class Literal:
    def __init__(self, config):
        self.config = config
        self.unet = UNet2DConditionModel.from_pretrained(config.model, subfolder="unet").requires_grad_(False)
        self.controlnet = ControlNetModel.from_pretrained(config.controlnet).requires_grad_(False)
        for network, share in ((self.unet, config.self_attention), (self.controlnet, config.controlnet_self_attention)):
            for name, module in network.named_modules():
                if name.endswith("attn1"):
                    module.set_processor(WeightedAttention(self, (type(network), name), share))
        self.scheduler = DDIMScheduler.from_pretrained(config.model, subfolder="scheduler")
        self.scheduler.set_timesteps(config.diffusion_steps)
        self.times = [0, *self.scheduler.timesteps.flip(0).tolist()]
        self.alphas = self.scheduler.alphas_cumprod[self.times]

    def epsilon(self, z, time, depth, text, references=()):
        """The predicted noise, and the hidden states on the way to it."""
        self.references, self.states = references, {}
        conditioning = depth.expand(1, 3, -1, -1)
        down, mid = self.controlnet(z, time, text[None], conditioning, self.config.controlnet_scale, return_dict=False)
        output = self.unet(z, time, text[None], down_block_additional_residuals=down, mid_block_additional_residual=mid)
        return output.sample, self.states

    def move(self, z, epsilon, old, new):
        """Eq. 3 and 4."""
        a, b = self.alphas[old], self.alphas[new]
        return b.sqrt() * (z - (1 - a).sqrt() * epsilon) / a.sqrt() + (1 - b).sqrt() * epsilon

    def edit(self, z, depth, texts, strength, references):
        """The edited latent, and the hidden states by step and text."""
        config = self.config
        top, start = (round(share * config.diffusion_steps) for share in (config.strength, strength))
        inverted = [z]
        for t in range(top):
            inverted.append(
                self.move(inverted[t], self.epsilon(inverted[t], self.times[t + 1], depth, texts[0])[0], t, t + 1)
            )
        history = {}
        for t in range(top, 0, -1):
            z = inverted[t] if t >= start else z
            plain = [self.epsilon(z, self.times[t], depth, text)[0] for text in texts[:2]]
            fused = []
            for i, text in enumerate(texts):
                epsilon, history[t, i] = self.epsilon(z, self.times[t], depth, text, [r[t, i] for r in references])
                fused.append(epsilon)
            epsilon = (  # Eq. 2
                plain[0]
                + config.guidance_scale * (fused[1] - fused[0])
                + config.consistency_scale * (fused[1] - plain[1])
            )
            if len(texts) == 3:  # Eq. 8
                epsilon = epsilon + config.token_scale * (fused[2] - fused[1])
            z = self.move(z, epsilon, t, t - 1)
        return z, history

    def tune(self, text, end, original, reference, z, depth, seed):
        """Eq. 5 to 7, giving T′."""
        config, generator = self.config, torch.Generator().manual_seed(seed)
        clip = load_open_clip(config.clip).requires_grad_(False)
        settings = open_clip.get_model_preprocess_cfg(clip)

        def features(image):
            small = torch.nn.functional.interpolate(image.movedim(2, 0)[None], 32, mode="bicubic", antialias=True)
            pixels = (small.clamp(0, 1).movedim(1, 3) - torch.tensor(settings["mean"])) / torch.tensor(settings["std"])
            return clip.encode_image(pixels.movedim(3, 1), normalize=True)[0]

        delta = features(reference) - features(original)  # Eq. 5
        token = text[end : end + config.token_length].clone().requires_grad_()
        optimiser = torch.optim.AdamW([token], config.tuning_rate)

        def tuned():
            return torch.cat([text[:end], token, text[end + len(token) :]])

        for step in range(config.clip_steps + config.tuning_steps):
            loss = 0.025 * (
                1 - torch.cosine_similarity(delta, token[0] @ clip.text_projection, 0).clamp(max=0.5)
            )  # Eq. 6
            if step >= config.clip_steps:
                time = torch.randint(1000, (), generator=generator)
                noise = torch.randn(z.shape, generator=generator)
                predicted, _ = self.epsilon(self.scheduler.add_noise(z, noise, time), time, depth, tuned())
                loss = loss + (predicted - noise).square().mean()  # Eq. 7
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return tuned().detach()
