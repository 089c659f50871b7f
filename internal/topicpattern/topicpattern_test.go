package topicpattern

import (
	"slices"
	"strings"
	"testing"
)

func listOf(t *testing.T, texts ...string) List {
	t.Helper()
	var l List
	for _, text := range texts {
		if err := l.Add(text); err != nil {
			t.Fatal(err)
		}
	}
	return l
}

func someTopics() []string {
	return strings.Fields("audit0 audit1 auditorium logs logs-app logs-db old-logs-1 orders orders.v1 orders-v1 Payments user_events")
}

func TestAListMatchesWholeNamesAndSoDoesItsString(t *testing.T) {
	l := listOf(t, "(?i)payments", " orders|logs-.* ", "")
	for _, l := range []List{l, listOf(t, l.String())} {
		for name, want := range map[string]bool{"orders": true, "logs-1": true, "Payments": true, "Orders": false, "orders2": false, "old-logs-1": false, "": false} {
			if l.Matches(name) != want {
				t.Errorf("%s: the match of %q is not %v", l, name, want)
			}
		}
	}
}

func TestAnInvalidPatternIsRefusedWithItsSpelling(t *testing.T) {
	for text, words := range map[string]string{"*": "write '.*'", "*-audit,*-log": "write '.*-audit|.*-log'", "a)|(b": "unexpected )", "(?!audit).*": "write it like"} {
		if err := new(List).Add(text); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q gives %v, want %q", text, err, words)
		}
	}
}

func TestAMistakenPatternIsReadAsItMayBeMeant(t *testing.T) {
	for _, c := range []struct{ text, spelling, missed, extra string }{
		{"audit0,audit1", "audit0|audit1", "audit0 audit1", ""},
		{"audit0, audit1,", "audit0|audit1", "audit0 audit1", ""},
		{"audit0 audit1", "audit0|audit1", "audit0 audit1", ""},
		{"audit0\r\naudit1", "audit0|audit1", "audit0 audit1", ""},
		{"audit0 - audit1", "audit0|audit1", "audit0 audit1", ""},
		{"logs\u2013app\u200b", "logs-app", "logs-app", ""},
		{"audit0;audit1", "audit0|audit1", "audit0 audit1", ""},
		{"audit0 | audit1", "audit0|audit1", "audit0 audit1", ""},
		{`["audit0", "audit1"]`, "audit0|audit1", "audit0 audit1", ""},
		{"audit(0,1)", "audit(0|1)", "audit0 audit1", ""},
		{"audit{0,1}", "audit(0|1)", "audit0 audit1", ""},
		{"/logs-.*/", "logs-.*", "logs-app logs-db", ""},
		{"audit?", "audit.", "audit0 audit1", ""},
		{"audit*", "audit.*", "audit0 audit1 auditorium", ""},
		{"^audit", "audit.*", "audit0 audit1 auditorium", ""},
		{"audit", "audit0|audit1", "audit0 audit1", ""},
		{"logs-*", "logs-.*", "logs-app logs-db", "logs"},
		{"orders|audit0,user_*", "orders|audit0|user_.*", "audit0 user_events", ""},
		{"Audit0,AUDIT1", "audit0|audit1", "audit0 audit1", ""},
		{"Logs-*", "logs-.*", "logs-app logs-db", ""},
		{"payments", "Payments", "Payments", ""},
		{"pay.*", "(?i)pay.*", "Payments", ""},
		{"user-events", "user_events", "user_events", ""},
		{"odrers", "orders", "orders", ""},
		{"orders.v1", `orders\.v1`, "", "orders-v1"},
	} {
		l := listOf(t, c.text)
		interpretations := l.Interpretations(someTopics())
		if len(interpretations) != 1 || !slices.Equal(interpretations[0].Missed, strings.Fields(c.missed)) || !slices.Equal(interpretations[0].Extra, strings.Fields(c.extra)) {
			t.Errorf("%q: the interpretations are %+v, want one that adds %q and drops %q", c.text, interpretations, c.missed, c.extra)
		}
		if warnings := l.Warnings(someTopics()); len(warnings) != 1 || !strings.HasSuffix(warnings[0], "write '"+c.spelling+"'") {
			t.Errorf("%q: the warnings are %q, want the spelling %q", c.text, warnings, c.spelling)
		}
		if warnings := listOf(t, c.spelling).Warnings(someTopics()); len(warnings) > 0 {
			t.Errorf("the advised spelling draws %q", warnings)
		}
	}
}

func TestACorrectPatternHasNoOtherInterpretation(t *testing.T) {
	for _, text := range []string{
		".*", ".+", "logs-.*", "logs.*", "logs", "logs(-.*)?", "logs-.*?", "^logs-.*$", "^logs-.*", "orders|logs-.*", "audit.", `audit\d*`, "audit[0-9]{1,3}",
		"audit[0,1]", "[a-z]+", "[^A-Z]*", `orders\..*`, `orders\.v1`, "(?i)payments", "(?:logs|orders)-.+", ".*-app", "(|old-)logs-.*", "orders?",
	} {
		if warnings := listOf(t, text).Warnings(someTopics()); len(warnings) > 0 {
			t.Errorf("%q draws %q", text, warnings)
		}
	}
}

func TestAPatternForATopicThatIsNotThereOnlyMatchesNothing(t *testing.T) {
	for _, text := range []string{"audit2", "audit10", "metrics-.*", "^audit$", "(?-i)payments", "ord"} {
		l := listOf(t, "orders", text)
		if got, want := l.Warnings(someTopics()), []string{"'" + text + "' matches no topic"}; !slices.Equal(got, want) || len(l.Interpretations(someTopics())) > 0 {
			t.Errorf("the warnings are %q, want %q", got, want)
		}
	}
}

func TestOnlyANarrowerPatternIsShadowed(t *testing.T) {
	for _, c := range []struct {
		first, later string
		want         bool
	}{
		{".*", "logs-app", true},
		{".*", "logs-(app|db)", true},
		{".*", "logs*", true},
		{"logs-.*", "orders|logs-app", true},
		{"logs-.*", "logs-a.*", true},
		{"logs-.*", "logs-.*", true},
		{".*", "orders", false},
		{"logs-app", ".*", false},
		{"logs-app", "logs-app|logs-db", false},
		{"[^_].*", ".*", false},
		{".*-app", "logs-.*", false},
		{".*app.*", "logs-(app|db)", false},
		{"logs-.*", "logs-.*|orders", false},
	} {
		if got := listOf(t, c.first).Shadows(listOf(t, c.later), "logs-app"); got != c.want {
			t.Errorf("%q before %q: %v", c.first, c.later, got)
		}
	}
}

func FuzzAnyPatternHasWarningsWithoutPanic(f *testing.F) {
	for _, text := range []string{"[", "[,]", `\`, "{", "(?", ",", "a|", "^", "\xff", `\Qa`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var l List
		if l.Add(text) != nil || l.Empty() {
			return
		}
		l.Shadows(l, "orders")
		if !slices.ContainsFunc(someTopics(), l.Matches) && len(l.Warnings(someTopics())) == 0 {
			t.Errorf("%q matches nothing, without a warning", text)
		}
	})
}

func TestANameThatIsNotThereIsNamedAmongItsAlternatives(t *testing.T) {
	var list List
	if err := list.Add("orders|absent"); err != nil {
		t.Fatal(err)
	}
	want := []string{"'absent' in 'orders|absent' matches no topic"}
	if got := list.Warnings([]string{"orders"}); !slices.Equal(got, want) || len(list.Interpretations([]string{"orders"})) > 0 {
		t.Errorf("got %q, want %q and no other interpretation", got, want)
	}
}
