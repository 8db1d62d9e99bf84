"""Every op of the dialect, one family a module."""

from tilewright_dialect.ops.arithmetic import Abs, Add, And, Binary, Bitcast, Cast, Ceil, Compare, Constant, Conversion, Div, Elementwise, Erf, Exp, Exp2, FloatFunction, Floor, FloorDiv, Fma, Log, Log2, Maximum, Minimum, Mod, Mul, Neg, Not, Or, Rsqrt, Select, ShiftLeft, ShiftRight, Sqrt, Sub, Tanh, Unary, Xor
from tilewright_dialect.ops.grid import BlockId, ClusterId, ClusterRank, GridPosition, MultipleOf, NumBlocks, NumClusters, Position, WarpId
from tilewright_dialect.ops.matrix import Dot, MmaSync, Product, Wgmma
from tilewright_dialect.ops.memory import AtomicAdd, BoxAccess, Buffer, Clear, Copy, Load, OutwardTransfer, RegisterAccess, Shared, Store, StoreBuffer, Transfer
from tilewright_dialect.ops.reduction import AlongAxis, Cumsum, Reduce, WarpReduce
from tilewright_dialect.ops.rings import Acquire, Put, Release, Ring, RingBuffer, SlotBuffer, Take
from tilewright_dialect.ops.shape import Arange, Broadcast, Concat, ConvertLayout, Extract, Rearrangement, Reshape, Splat, Transpose, WarpPart
from tilewright_dialect.ops.sync import Arrive, Barrier, Commit, CopyArrive, InitMbarrier, InitRing, Mbarrier, MbarrierWait, ProxyFence, Rendezvous, Sync, Wait
from tilewright_dialect.ops.transfers import AsyncCopy, BulkLoad, BulkStore, GroupedStore, SignallingLoad, TmaLoad, TmaStore, TmaUsable
from tilewright_dialect.ops.views import Dim, Gather, Index, Permute, Regroup, Slice, View, Window

__all__ = ["Abs", "Acquire", "Add", "AlongAxis", "And", "Arange", "Arrive", "AsyncCopy", "AtomicAdd", "Barrier", "Binary", "Bitcast", "BlockId", "BoxAccess", "Broadcast", "Buffer", "BulkLoad", "BulkStore", "Cast", "Ceil", "Clear", "ClusterId", "ClusterRank", "Commit", "Compare", "Concat", "Constant", "Conversion", "ConvertLayout", "Copy", "CopyArrive", "Cumsum", "Dim", "Div", "Dot", "Elementwise", "Erf", "Exp", "Exp2", "Extract", "FloatFunction", "Floor", "FloorDiv", "Fma", "Gather", "GridPosition", "GroupedStore", "Index", "InitMbarrier", "InitRing", "Load", "Log", "Log2", "Maximum", "Mbarrier", "MbarrierWait", "Minimum", "MmaSync", "Mod", "Mul", "MultipleOf", "Neg", "Not", "NumBlocks", "NumClusters", "Or", "OutwardTransfer", "Permute", "Position", "Product", "ProxyFence", "Put", "Rearrangement", "Reduce", "RegisterAccess", "Regroup", "Release", "Rendezvous", "Reshape", "Ring", "RingBuffer", "Rsqrt", "Select", "Shared", "ShiftLeft", "ShiftRight", "SignallingLoad", "Slice", "SlotBuffer", "Splat", "Sqrt", "Store", "StoreBuffer", "Sub", "Sync", "Take", "Tanh", "TmaLoad", "TmaStore", "TmaUsable", "Transfer", "Transpose", "Unary", "View", "Wait", "WarpId", "WarpPart", "WarpReduce", "Wgmma", "Window", "Xor"]
