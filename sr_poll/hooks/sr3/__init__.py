"""The dialect of sr3's callbacks: classes whose methods are handed a worklist of messages."""
