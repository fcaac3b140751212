import pytest
import torch

from facewitness.bundle.architecture import TransformerSize
from facewitness.nets.cdc import Cdc
from facewitness.nets.feature_transformer import EncoderBlock
from train.cdc_recipe import CdcRecipe


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def create_random_crops(count, side):
    return torch.randint(256, (count, side, side, 3), dtype=torch.uint8)


@torch.no_grad()
def test_encoder_block_equals_torch_encoder_layer():
    block = EncoderBlock(16, TransformerSize(layers=1, heads=2, head_width=8, mlp_width=32))
    standard = torch.nn.TransformerEncoderLayer(16, 2, 32, 0, "gelu", batch_first=True, norm_first=True)
    standard.self_attn.in_proj_weight.copy_(torch.cat([block.query.weight, block.key.weight, block.value.weight]))
    standard.self_attn.out_proj, standard.linear1, standard.linear2 = block.merge, block.mlp[1], block.mlp[3]
    tokens = torch.randn(3, 10, 16)
    torch.testing.assert_close(block(tokens), standard(tokens))
    torch.testing.assert_close(block(tokens, keep=1), standard(tokens)[:, :1])


@torch.no_grad()
def test_paper_recipe_builds_published_architecture():
    recipe = CdcRecipe.read("paper")
    teacher, student = (Cdc(recipe.build_architecture(role)).eval() for role in (recipe.teacher, recipe.student))
    assert student.transformer.positions.shape == (1, 1537, 49)
    assert [block.heads for block in teacher.transformer.blocks] == [6]
    assert [block.heads for block in student.transformer.blocks] == [12, 12]
    assert student(create_random_crops(1, 224)).shape == (1,)
