package segment

import (
	"strings"
	"testing"
)

func TestOnlyKafkasNamesAreAccepted(t *testing.T) {
	if base, suffix, ok := ParseFileName("00000000000000002186.log.deleted"); base != 2186 || suffix != ".log.deleted" || !ok {
		t.Error(base, suffix, ok)
	}
	for _, name := range []string{"", "2186.log", "00000000000000002186", "99999999999999999999.log", "+0000000000000002186.log"} {
		if _, _, ok := ParseFileName(name); ok {
			t.Errorf("%q is a segment file", name)
		}
	}
	if topic, partition, ok := ParseDirName("odd.shapes_v2-1-30"); topic != "odd.shapes_v2-1" || partition != 30 || !ok {
		t.Error(topic, partition, ok)
	}
	for _, name := range []string{"", "t", "t-", "-0", "..-0", "t-+1", "t-2147483648", "t-0.5f0c-delete", "my topic-0"} {
		if _, _, ok := ParseDirName(name); ok {
			t.Errorf("%q is a partition", name)
		}
	}
	for name, legal := range map[string]bool{
		"aZ09._-": true, "...": true, strings.Repeat("x", 249): true,
		"": false, ".": false, "..": false, "a/b": false, "é": false, "a\n": false, strings.Repeat("x", 250): false,
	} {
		if err := CheckTopicName(name); (err == nil) != legal {
			t.Errorf("%q: %v", name, err)
		}
	}
}
