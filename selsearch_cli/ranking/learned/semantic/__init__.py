"""The semantic order: the learned order, with the features of a pretrained network as well.

Only `backbone` and `picks` can be imported without the extra of the same name.
"""
