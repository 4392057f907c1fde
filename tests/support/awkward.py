"""A table's name, folder, partition values and keys that are hard on shells, URLs, SQL, markup and labels."""

from tests.support.tables import rows

NAME = '-a/b\'s "$x" ${y} 100%s [b]<i> 注文'
FOLDER = 'my t\'s "$x" 5%20+#?*[a] заказы'
REGIONS = ('a b\'s "$x" 50%2F+<i>', "東京/港区=é😀?*[x]#")
KEYS = ['it\'s "a" $key', "100% a/b\\c;d", "鍵:😀,é", " -x "]


def awkward(numbers, ts):
    return rows(numbers, ts, REGIONS, id=[KEYS[number] for number in numbers])
