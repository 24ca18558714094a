"""Images with labelled boxes, in COCO's JSON and in YOLO's folders."""
