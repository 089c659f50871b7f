package recordkeys

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestAKeyFileIsReadAsUsersSaveIt(t *testing.T) {
	two := []string{"Alice", "bob é"}
	for _, c := range []struct {
		text     string
		encoding Encoding
		want     []string
	}{
		{"Alice\nbob é\n", Text, two},
		{"Alice\nbob é", Text, two},
		{"Alice\rbob é\r", Text, two},
		{"\ufeffAlice\r\n\ufeffbob é\r\n", Text, two},
		{"\nAlice\n \t\n\nbob é\n\n", Text, two},
		{"#1\n\"a,b\"\na\ufeffb\n", Text, []string{"#1", `"a,b"`, "a\ufeffb"}},
		{"\ufeff00fF \r\n 0a20\r\n", Hex, []string{"\x00\xff", "\n "}},
		{"AP8= \r\nCiA=", Base64, []string{"\x00\xff", "\n "}},
	} {
		var keys Keys
		err := keys.AddFile("keys.txt", strings.NewReader(c.text), c.encoding)
		if err != nil || fmt.Sprintf("%q", keys.Bytes) != fmt.Sprintf("%q", c.want) {
			t.Errorf("%q gave %q, %v", c.text, keys.Bytes, err)
		}
	}
}

func TestAWrongKeyFileIsRefusedByLineWithoutShowingAKey(t *testing.T) {
	for _, c := range []struct {
		text     string
		encoding Encoding
		want     string
	}{
		{"", Text, "keys.txt has no key"},
		{"\ufeff\r\n \r\n", Text, "keys.txt has no key"},
		{"bob\r\n\r\nalice \r\n", Text, "keys.txt:3: the key begins or ends with white space"},
		{"alice\u00a0\n", Text, "keys.txt:1: the key begins or ends with white space"},
		{"alice\xe9\n", Text, "not UTF-8"},
		{"a\x00l\x00", Text, "not UTF-8"},
		{"00\nalice\n", Hex, "keys.txt:2: the key is not hex"},
		{"alice\n", Base64, "keys.txt:1: the key is not base64"},
	} {
		err := new(Keys).AddFile("keys.txt", strings.NewReader(c.text), c.encoding)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "alice") {
			t.Errorf("%q: got %v, want %q", c.text, err, c.want)
		}
	}
}

func TestAKeyIsNamedByWhereItWasGiven(t *testing.T) {
	var keys Keys
	for _, err := range []error{
		keys.AddFlags([]string{"a", " b "}, Text),
		keys.AddFile("first.txt", strings.NewReader("c\n\nd\n"), Text),
		keys.AddFile("second.txt", strings.NewReader("e\n"), Text),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	got := []string{keys.Origin(1), keys.Origin(3), keys.Origin(4)}
	if want := []string{"--key number 2", "first.txt:3", "second.txt:1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
