val: images
names: [red, green, blue]
