"""VOC and COCO annotations."""
