"""Seeded Chinese that a model cannot guess: common words, mixed with single characters and numbers."""

from random import Random

from ucr.nano import prose

COMMON_WORDS = """
的 的 的 了 在 是 和 与 对 为 从 把 被 并 而 或 也 都 就 还 将 其 该 各 每 这 那 我们 他们
这些 其中 以及 因此 但是 如果 虽然 由于 通过 根据 对于 关于 可以 需要 应当 能够 已经 正在 进行 使用
提供 包括 表示 说明 发现 认为 形成 实现 完成 建立 提高 降低 增加 减少 保持 改变 影响 分析 研究 比较
计算 测量 观察 记录 选择 处理 管理 设计 生产 发展 支持 解决 方法 问题 结果 过程 系统 结构 条件 环境
数据 信息 材料 设备 技术 质量 数量 速度 温度 压力 能量 时间 空间 位置 方向 范围 水平 标准 原因 目的
作用 关系 特点 内容 形式 部分 整体 基础 理论 实验 模型 项目 计划 市场 价格 成本 收入 企业 产品 服务
社会 经济 文化 教育 历史 语言 文字 图书 学校 城市 农村 交通 道路 河流 山地 森林 海洋 天气 植物 动物
健康 生活 工作 学习 主要 重要 基本 一般 特殊 具体 不同 相同 简单 复杂 稳定 明显 有效 直接 普遍 完整
合理 目前 今年 过去 未来 首先 然后 最后 同时 逐渐
""".split()  # noqa: SIM905
# The 3,755 characters of the first level of GB 2312, which cover nearly all running text.
CHARACTERS = "".join(
    bytes((row, cell)).decode("gb2312", "ignore") for row in range(0xB0, 0xD8) for cell in range(0xA1, 0xFF)
)


def word(rng: Random) -> str:
    kind = rng.random()
    if kind < 0.7:
        return rng.choice(COMMON_WORDS)
    if kind < 0.95:
        return "".join(rng.choices(CHARACTERS, k=rng.randint(1, 2)))
    if kind < 0.985:
        return f"{rng.randrange(10 ** rng.randint(1, 4))}{rng.choice('年个项次米元')}"
    return rng.choice(prose.COMMON_WORDS).upper() + "的"


def title(rng: Random, length: int) -> str:
    """Return a title about as wide as `length` Latin letters."""
    text = word(rng)
    while len(text) < length // 2 - 1:
        text += word(rng)
    return text


def paragraph(rng: Random, length: int) -> str:
    text = ""
    while len(text) < length // 2:
        text += "".join(word(rng) for _ in range(rng.randint(3, 9))) + rng.choice("，，，，。。。、；")
    return text[:-1] + "。"
