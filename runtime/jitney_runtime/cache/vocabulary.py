"""The English words that the guards know. A line lists the spellings of one thing."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _spellings(table: str) -> dict[str, str]:
    groups = [group.split() for group in table.replace("\n", "|").split("|")]
    return {spelling: group[0] for group in groups for spelling in group}


# "one" is left out: it is a pronoun more often than a number.
NUMBERS = _spellings("""
    0 zero | 2 two twice | 3 three | 4 four | 5 five | 6 six | 7 seven | 8 eight | 9 nine | 10 ten
    11 eleven | 12 twelve dozen | 13 thirteen | 14 fourteen | 15 fifteen | 16 sixteen | 17 seventeen
    18 eighteen | 19 nineteen | 20 twenty | 30 thirty | 40 forty | 50 fifty | 60 sixty | 70 seventy
    80 eighty | 90 ninety | 100 hundred | 1000 thousand | million | billion | trillion | 1/2 half
    first | second | third | fourth | fifth | sixth | seventh | eighth | ninth | tenth
""")

UNITS = _spellings("""
    millimeter millimetre mm | centimeter centimetre cm | meter metre | kilometer kilometre km
    inch inches | foot feet ft | yard | mile | mph | kph kmh | acre | hectare
    milligram mg | gram | kilogram kilo kg | ounce oz | pound lb lbs | ton tonne
    milliliter millilitre ml | liter litre | gallon | pint | quart | teaspoon tsp | tablespoon tbsp
    celsius centigrade | fahrenheit | kelvin | watt | kilowatt kw | volt | calorie kcal | joule
    byte | kilobyte kb | megabyte mb | gigabyte gb | terabyte tb
    dollar usd $ | euro eur \u20ac | gbp \u00a3 | yen jpy \u00a5 | rupee inr rs \u20b9 | percent percentage %
""")

# Alone, these are everyday words or letters.
UNITS_AFTER_A_NUMBER = _spellings("""
    millisecond ms | second sec s | minute min | hour hr hrs h | day | week | month | year yr yrs
    am | pm | meter m | gram g | liter l | celsius c | fahrenheit f | k | cup | bit
""")

# After a number, these stand for their signs.
OPERATORS = _spellings(
    "+ plus | \u2212 minus | * times multiplied \u00d7 | / divided \u00f7 | squared | cubed"
)

# They are names whatever their case. "may" and "march" are verbs too, and count only with a capital.
TIMES = _words("""
    monday tuesday wednesday thursday friday saturday sunday
    january february april june july august september october november december
    yesterday tomorrow tonight
""")

NEGATIONS = _words("""
    no not never none nor neither nobody nothing nowhere without cannot non except
    dont doesnt didnt cant wont isnt arent wasnt werent shouldnt wouldnt couldnt havent hasnt
""")

# Things can trade places around these with no change of meaning.
WEAK_PIVOTS = _words("a an the and or vs versu is are was were be")

# In their form without a plural ending, as the guards compare them.
FILLERS = WEAK_PIVOTS | _words("""
    i me my we our you your it its he she his her they their thi that these those there
    what which who whom whose when where why how do doe did can could should would will shall have has had
    of in on at to from for by with about as into than if so some any please
""")
