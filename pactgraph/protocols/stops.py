"""Tell the punctuation that ends a sentence from that of abbreviations, numbers, ellipses and quoted speech."""

import re
from collections.abc import Iterator

UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uff01-\uff9f"
"""The scripts that are written without spaces, as a character class."""
FULL_STOPS = ".。｡．।॥۔։።။។"
STOPS = FULL_STOPS + "!?！？؟፧‼⁇⁈⁉"
FOOTNOTE = r"(?:\[\^?\d{1,3}\])"
_CLOSERS = "\"'”’“»«)\\]）」』*_"
ENDED = re.compile(rf"[{STOPS}][{_CLOSERS}]{{0,4}}{FOOTNOTE}{{0,3}}\Z")

_STOP = re.compile(rf"(?P<stop>[{STOPS}]++)(?P<closers>(?:[{_CLOSERS}]|[ \xa0\u202f]»(?!\w))*+){FOOTNOTE}*+")
_NEXT = re.compile(r"(?P<space>\s*+)[\"'“‘„«»(\[¿¡*_`]{0,4}(?P<word>\w{1,20}\.?|.?)", re.DOTALL)
_LAST_WORD = re.compile(r"[\w.°]*")
_ENCLOSED = re.compile(
    r"\((?:[^()]|\([^()]{0,200}+\)){0,1000}+\)|（[^（）]{0,1000}+）|「[^「」]{0,1000}+」|『[^『』]{0,1000}+』"
    r"|“[^“”]{0,1000}+”|„[^„“”]{0,1000}+[“”]|«[^«»]{0,1000}+»|《[^《》]{0,200}+》|`[^`\n]{0,200}+`"
    r'|"(?<![\w.!?,]")(?=\S)[^"]{0,1000}+(?<=\S)"'
    r"|['‘](?<![\w.!?,]['‘])(?=\w)(?:[^'‘’]|(?<=\w)['’](?=\w)){0,1000}+(?<=\S)['’]"
)


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


OPENERS = words(
    "A After All Also Although An As At Because Before Both But By During Each For From He Her His However If In It "
    "Its Many Most No On Our She Since Some That The Their Then There These They This Those Today We When While You "
    "Das Der Die Er Es Wir Ce Elle Il Ils Les Nous Ella Это Он Она Они Мы"
)
"""Words that have a capital at the start of a sentence, and seldom elsewhere."""
_NEVER_LAST = words(
    "mr mrs ms mx messrs dr drs prof hon rev fr gen col maj capt cmdr lt sgt cpl pvt adm gov sen rep pres supt insp "
    "amb atty asst brig mme mlle sra srta dra dott ing avv sig mag dipl hr v vs cf e.g i.e viz approx ca incl "
    "excl esp resp feat bzw vgl ggf evtl sog inkl exkl zzgl insb einschl z.b d.h u.a p.ex ул им проф акад напр т.е "
    "т.к т.н см ок डॉ प्रो श्री"
)
_MAYBE_LAST = words(
    "etc al inc ltd co corp bros jr sr st mt ft ave dept univ assn assoc inst intl natl est ed eds vol vols fig figs "
    "eq eqs ref refs sec sect ch chap para pp op cit ibid misc abbr tel ext govt admin dist div mfg reg stat supp cir "
    "jan feb apr aug sep sept oct nov dec tue thu fri ala ariz calif colo conn fla mich minn okla tenn wis ph "
    "nr abs abb usw str av avda pág núm ud uds aprox env гг руб коп тыс стр рис др пр обл пер"
)
_WITH_A_CAPITAL = words("det fed mass miss ill wash ore penn tex eng arch adv comm treas dir ass lic arq gral no")
"""In lower case, these are words."""
_BEFORE_NUMBERS = words("no nos art arts max min avg mar jun jul mon wed sat sun rs tab app pt par pop num ver cap ex")
_UNITS = words("mg ml kg km cm mm nm lb lbs mph kph rpm ppm kb mb gb tb hz khz mhz ghz kw kwh мг мл кг км мм")
_BEFORE_ORDINALS = words("am im vom zum zur beim ins der die das den dem des ein eine seit ab bis sein seine ihr ihre")
_AFTER_ORDINALS = re.compile(r"Januar|Februar|März|Mai\b|Ju[nl]i\b|Oktober|Dezember|Jahrhundert")
_NO_VOWEL = re.compile(r"[b-df-hj-np-tv-xzбвгджзклмнпрстфхцчшщ]{2,5}")
_PARTICLE = re.compile("[的之是とっのをがはも]")
_UNSPACED = re.compile(f"[{UNSPACED}]")


def sentence_ends(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The start and end of each sentence of the prose in `text[start:end]`, which has no white space around it."""
    enclosures = (match.span() for match in _ENCLOSED.finditer(text, start, end))
    opens, closes = next(enclosures, (end, end))
    for stop in _STOP.finditer(text, start, end):
        while closes <= stop.start():
            opens, closes = next(enclosures, (end, end))
        after = stop.end()
        enclosed = opens < stop.start()
        if enclosed and text[after - 1 : after] in ("“", "«") and closes < after:
            after = closes
        elif not enclosed and after > stop.end("stop") and text[after - 1] in "“«" and opens == after - 1:
            after -= 1  # it opens the next sentence
        # What is said within another sentence is not asserted: that sentence may deny it.
        if after >= end or (enclosed and after < closes):
            continue
        following = _NEXT.match(text, after, end)
        introduced = enclosed and opens > start and text[opens - 1] in ":："
        if following and _ends(text, start, stop, following, introduced=introduced):
            yield start, after
            start = following.end("space")
    yield start, end


def _ends(text: str, start: int, stop: re.Match[str], following: re.Match[str], *, introduced: bool) -> bool:
    """`introduced` is whether the stop ends speech that came after a colon, so that no speaker need follow it."""
    marks, word, at = stop["stop"], following["word"], stop.start()
    if at == start or ".." in marks or word[:1] in tuple(",;:，、；" + STOPS):
        return False
    # Text was cut out here, so "2." may be all that is left of "2.5".
    if text.startswith("…", following.end("space")):
        return False
    if not marks.isascii() or (marks != "." and _UNSPACED.match(text, at - 1) and _UNSPACED.match(word)):
        runs_on = stop["closers"] and not following["space"] and (not introduced or _PARTICLE.match(word))
        return not runs_on and not (marks == "．" and text[at - 1].isalnum() and word[:1].isdigit())
    if not following["space"]:
        return False
    before = text[max(start, at - 24) : at]
    # Matched backwards, as a search for the last word would try every start.
    last = _LAST_WORD.match(before[::-1])[0][::-1]  # type: ignore[index]
    if word.islower() and word[0].islower():
        in_lower_case = text[start].islower() or "\n" in following["space"]
        if not in_lower_case or stop["closers"] or (marks != "." and not text[start].islower()):
            return False
    if marks == ".":
        if last.lower() in _NEVER_LAST or before.endswith(". "):
            return False
        doubtful = _may_be_abbreviated(last, before.removesuffix(last), word) or ")" in stop["closers"]
    else:
        # As in: "Is it safe?" Berg asked. Or in: They sold Yahoo! Japan.
        doubtful = bool(stop["closers"]) or (marks == "!" and last.istitle() and at - len(last) > start)
    return not doubtful or word in OPENERS


def _may_be_abbreviated(last: str, before: str, following: str) -> bool:
    lower = last.lower()
    if last.isdigit():
        previous = "".join(before.split()[-1:]).lower()
        return len(last) <= 2 and (not before or previous in _BEFORE_ORDINALS or bool(_AFTER_ORDINALS.match(following)))
    if lower in _UNITS or before.endswith(("'", "’")) or _UNSPACED.match(last):
        return False
    if following[:1].isdigit() and (lower in _BEFORE_NUMBERS or (last.istitle() and len(last) <= 3 and last != "May")):
        return True
    initials = all(len(part) <= 2 and part.isalpha() for part in last.split(".")) and ("." in last or len(last) == 1)
    is_syllable = "가" <= last[-1:] <= "힣"
    return (
        (initials and not is_syllable)
        or lower in _MAYBE_LAST
        or (last.istitle() and lower in _WITH_A_CAPITAL)
        or bool(_NO_VOWEL.fullmatch(lower) and last[1:].islower())
    )
