#!/usr/bin/env python3
"""Draws invoice.png beside this script. Needs Pillow 10.1 or later, whose own font it uses.

The figures must agree with the fields that ../vision.toml expects.
"""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

SIZE = (768, 896)
LEFT, RIGHT = 56, 712
INK, FAINT, BAND = 20, 100, 228
TAX_RATE = 0.2
ITEMS = [("Brake cable set", 12, 18.50), ("Inner tube", 40, 4.25), ("Wheel truing stand", 3, 96.00)]
DETAILS = [("Invoice number", "INV-30582"), ("Date", "2027-01-18"), ("Due date", "2027-02-17")]


def draw_invoice() -> Image.Image:
    image = Image.new("L", SIZE, 255)
    pen = ImageDraw.Draw(image)

    def write(x: int, y: int, text: str, size: int = 21, shade: int = INK, anchor: str = "ls") -> None:
        pen.text((x, y), text, fill=shade, font=ImageFont.load_default(size), anchor=anchor)

    def row(y: int, description: str, *figures: str) -> None:
        write(LEFT + 12, y, description)
        for x, figure in zip((420, 570, RIGHT - 12), figures, strict=True):
            write(x, y, figure, anchor="rs")

    write(LEFT, 96, "Ironbridge Parts Supply", 30)
    write(LEFT, 128, "42 Foundry Lane, Harrowmere", shade=FAINT)
    write(RIGHT, 100, "INVOICE", 42, anchor="rs")
    pen.line((LEFT, 160, RIGHT, 160), fill=INK, width=2)

    write(LEFT, 216, "Bill to", shade=FAINT)
    write(LEFT, 250, "Larkfield Cycle Works")
    write(LEFT, 284, "9 Orchard Row, Eastwold")
    for index, (label, value) in enumerate(DETAILS):
        write(420, 216 + 34 * index, label, shade=FAINT)
        write(RIGHT, 216 + 34 * index, value, anchor="rs")

    pen.rectangle((LEFT, 344, RIGHT, 390), fill=BAND)
    row(375, "Description", "Quantity", "Unit price", "Amount")
    for index, (description, quantity, price) in enumerate(ITEMS):
        y = 428 + 52 * index
        row(y, description, str(quantity), f"{price:.2f}", f"{quantity * price:.2f}")
        pen.line((LEFT, y + 18, RIGHT, y + 18), fill=BAND, width=2)

    subtotal = sum(quantity * price for _, quantity, price in ITEMS)
    tax = subtotal * TAX_RATE
    sums = [("Subtotal", subtotal), (f"Tax ({TAX_RATE:.0%})", tax), ("Total (EUR)", subtotal + tax)]
    for index, (label, amount) in enumerate(sums):
        row(610 + 42 * index, "", "", label, f"{amount:.2f}")
    pen.line((440, 666, RIGHT, 666), fill=INK, width=2)

    write(LEFT, 830, "Please quote the invoice number with your payment.", 19, FAINT)
    return image


if __name__ == "__main__":
    draw_invoice().save(Path(__file__).with_name("invoice.png"), optimize=True)
