package main

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
)

// someKeys returns the first n different keys of the records that Kafka's consumer printed.
func someKeys(t *testing.T, records string, n int) (keys []string) {
	for _, r := range testenv.ParseRecords(t, records) {
		if len(r.Key) > 0 && !slices.Contains(keys, string(r.Key)) {
			keys = append(keys, string(r.Key))
		}
	}
	return keys[:n]
}

// withoutKeys drops the lines of the records that have one of the keys, and counts them.
func withoutKeys(t *testing.T, records string, keys ...string) (_ string, dropped int) {
	var left strings.Builder
	for line := range strings.Lines(records) {
		if slices.Contains(keys, string(testenv.ParseRecords(t, line)[0].Key)) {
			dropped++
		} else {
			left.WriteString(line)
		}
	}
	return left.String(), dropped
}

func TestEraseRemovesOnlyTheGivenKeysAndNeverShowsThem(t *testing.T) {
	s, k := newEncryptedSite(t)
	keys := someKeys(t, s.archivedOrders(), 4)
	want, dropped := withoutKeys(t, s.archivedOrders(), keys...)
	file := filepath.Join(t.TempDir(), "requests.txt")
	writeFile(t, file, "\ufeff"+keys[2]+"\r\nnobody\r\n")
	erase := func(args ...string) result {
		args = append([]string{"erase", "--archive", s.archive, "--keyring", k.path, "-t", "orders", "--key", keys[0], "--key", keys[1], "--keys-from", file, "--keys-from", "-"}, args...)
		return tierlogReading(t, strings.NewReader(keys[3]), exit.Done, args...).hides(keys...).hides("nobody", k.secret).mentions("the brokers' own copies")
	}

	before := s.objects()
	erase("--dry-run").prints(fmt.Sprintf("Would erase %d records", dropped))
	var report struct {
		DryRun     bool
		Partitions []struct{ Records, End int }
		NotFound   []string
	}
	erase("--dry-run", "--json").decode(&report)
	if p := report.Partitions; !report.DryRun || len(p) != 3 || p[0].Records+p[1].Records+p[2].Records != dropped ||
		int64(p[2].End) != s.rolledEnd("orders-2") || !slices.Equal(report.NotFound, []string{file + ":2"}) {
		t.Errorf("the report is %+v", report)
	}
	s.hasObjects(before)

	erase().prints(fmt.Sprintf("Erased %d records", dropped)).mentions("1 of the 5 keys (" + file + ":2)")
	erase().prints("Erased 0 records from 0 extents")
	s.offload(exit.Done, "--topics orders"+k.flag())
	s.run(exit.Done, "verify --deep -t orders --log-dir "+s.broker+k.flag()).prints("0 problems")
	s.run(exit.Done, "consume -t orders --format json"+k.flag()).printsExactly(want)
}

func TestEraseTakesKeysInHexAndBase64(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	s.run(exit.Done, "upgrade")
	key := someKeys(t, s.archivedOrders(), 1)[0]
	_, dropped := withoutKeys(t, s.archivedOrders(), key)
	for encoding, text := range map[string]string{"hex": hex.EncodeToString([]byte(key)), "base64": base64.StdEncoding.EncodeToString([]byte(key))} {
		s.run(exit.Done, "erase --dry-run -t orders --key-encoding "+encoding+" --key "+text).prints(fmt.Sprintf("Would erase %d record", dropped)).hides(key, text)
		s.run(exit.Done, "erase --dry-run -t orders --key "+text).prints("Would erase 0 records").mentions("no archived record has the key (--key number 1)")
	}
}

func TestEraseSaysThatADamagedObjectWasNotSearched(t *testing.T) {
	s, k := newEncryptedSite(t)
	flipByte(t, glob(t, s.archive, "topics/orders/*/1/*.log")[1], 500)
	s.run(exit.Corrupt, "erase -t orders --key alice"+k.flag()).printsRow(`orders 1 .* not finished`).mentions("orders-1 is not finished").hides("no archived record has")
}

func TestEraseRefusesWrongUsageWithoutShowingAKey(t *testing.T) {
	s := newSite(t)
	for args, words := range map[string]string{
		"erase --key alice":                                "needs --topic",
		"erase -t orders":                                  "--key or --keys-from",
		"erase -t orders --key bob alice":                  "its own --key",
		"erase -t orders --key alice --key=":               "--key number 2: the key is empty",
		"erase -t orders --key alice --keys-from=":         "--keys-from is empty",
		"erase -t orders --key alice --key-encoding hex":   "not hex",
		"erase -t orders --keys-from -":                    "standard input has no key",
		"erase -t orders --keys-from absent --keys-from -": "absent: no such file",
		"erase -t orders -t payments --key alice":          "takes one value",
		"TIERLOG_TOPIC=orders erase --key alice":           "not from TIERLOG_TOPIC",
		"TIERLOG_KEY=alice erase -t orders":                "not from TIERLOG_KEY",
		"TIERLOG_KEYS_FROM=a erase -t orders --key alice":  "not from TIERLOG_KEYS_FROM",

		"erase --key alice --config " + s.configFile("topic: orders"): "tierlog.yaml:1: topic",
		"erase -t orders --config " + s.configFile("key: [alice]"):    "tierlog.yaml:1: key",
		"erase -t orders --config " + s.configFile("keys-from: a"):    "tierlog.yaml:1: keys-from",
	} {
		tierlog(t, exit.Usage, append(strings.Fields(args), "--archive", s.archive)...).says(words).hides("alice")
	}
}
