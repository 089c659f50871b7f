package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
)

// keyringFile is a keyring, and the key on its last line.
type keyringFile struct{ path, id, secret string }

func newKeyring(t *testing.T) keyringFile {
	return addKey(t, filepath.Join(t.TempDir(), "keyring.txt"))
}

func addKey(t *testing.T, path string) keyringFile {
	t.Helper()
	r := tierlog(t, exit.Done, "keys", "new", "--keyring", path)
	fields := strings.Fields(readFile(t, path))
	k := keyringFile{path, fields[len(fields)-3], fields[len(fields)-2]}
	r.prints("Added key " + k.id + " to " + path).hides(k.secret).saysNothing()
	return k
}

func (k keyringFile) flag() string { return " --keyring " + k.path }

// newEncryptedSite has the topic orders in a compressed and encrypted archive.
func newEncryptedSite(t *testing.T) (site, keyringFile) {
	s, k := newSite(t), newKeyring(t)
	s.offload(exit.Done, "--topics orders --archive-compression zstd"+k.flag())
	return s, k
}

// hides checks that neither stdout nor stderr has any of the words.
func (r result) hides(words ...string) result {
	r.t.Helper()
	for _, w := range words {
		if strings.Contains(r.stdout+r.stderr, w) {
			r.t.Errorf("the output has %q:\n%.2000s%s", w, r.stdout, r.stderr)
		}
	}
	return r
}

// mentions is says for any number of lines.
func (r result) mentions(words ...string) result {
	r.t.Helper()
	for _, w := range words {
		if !strings.Contains(r.stderr, w) {
			r.t.Errorf("stderr lacks %q:\n%s", w, r.stderr)
		}
	}
	return r
}

// printsRow checks that a line of stdout matches the pattern, in which a space stands for several.
func (r result) printsRow(pattern string) result {
	r.t.Helper()
	if !regexp.MustCompile("(?m)^" + strings.ReplaceAll(pattern, " ", " +") + "$").MatchString(r.stdout) {
		r.t.Errorf("no line matches %q:\n%s", pattern, r.stdout)
	}
	return r
}

func (r result) decode(into any) {
	r.t.Helper()
	must(r.t, json.Unmarshal([]byte(r.stdout), into))
}

// archivedOrders is what Kafka's consumer printed for the rolled segments of orders.
func (s site) archivedOrders() (records string) {
	for _, partition := range []string{"orders-0", "orders-1", "orders-2"} {
		records += s.kafkaRead(partition, testenv.ReadCommitted, 0, s.rolledEnd(partition))
	}
	return records
}

func TestKeysNewMakesAPrivateFileAndThenAddsToIt(t *testing.T) {
	t.Parallel()
	first := newKeyring(t)
	if info, err := os.Stat(first.path); err != nil || info.Mode() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
	before := readFile(t, first.path)
	var added map[string]string
	tierlog(t, exit.Done, "TIERLOG_KEYRING="+first.path, "keys", "new", "--json").decode(&added)
	line, kept := strings.CutPrefix(readFile(t, first.path), before)
	if !kept || len(added) != 2 || !strings.HasPrefix(line, added["id"]+" ") || !strings.HasSuffix(line, " "+added["created"]+"\n") || strings.Contains(line, first.secret) {
		t.Errorf("it printed %q and added %q", added, line)
	}
	tierlog(t, exit.Done, "keys", "list", "--keyring", first.path).printsRow(first.id+` \S+ older`).printsRow(added["id"]+` \S+ newest`).hides(first.secret, "OBJECTS")
}

func TestKeysRefusesWrongUsage(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	notes := filepath.Join(dir, "notes.txt")
	writeFile(t, notes, "my password\n")
	for args, words := range map[string]string{
		"keys":                                  "new or list",
		"keys new":                              "needs --keyring",
		"keys new --keyring=":                   "needs --keyring",
		"keys new --keyring ~/k":                "whole path",
		"keys new --keyring " + dir:             "is a directory",
		"keys new --keyring " + notes:           "line 1",
		"keys list":                             "--keyring, --archive or both",
		"keys list --keyring " + notes:          "line 1",
		"keys list --keyring " + notes + ".old": "tierlog keys new",
	} {
		tierlog(t, exit.Usage, strings.Fields(args)...).says(words).hides("password")
	}
}

func TestKeysListSaysWhichKeysARotationStillNeeds(t *testing.T) {
	s, old := newEncryptedSite(t)
	newest, other := addKey(t, old.path), newKeyring(t)
	s.run(exit.Done, "keys list"+old.flag()).printsRow(old.id+` \S+ 9 \S+ KiB needed`).printsRow(newest.id+` \S+ 0 0 B newest`).hides(old.secret, newest.secret)
	s.run(exit.Done, "keys list").printsRow(old.id + ` 9 \S+ KiB needed`)
	s.run(exit.Partial, "keys list"+other.flag()).prints("needed, and not in the keyring").says("9 objects", old.id)

	s.run(exit.Done, "repack"+newest.flag())
	s.run(exit.Done, "keys list"+old.flag()).printsRow(old.id + ` \S+ 0 0 B not needed by this archive`)
	var list struct {
		Keys []struct {
			ID                string
			Objects           int
			InKeyring, Newest bool
		}
		Counted bool
	}
	s.run(exit.Done, "keys list --json"+old.flag()).hides(old.secret, newest.secret).decode(&list)
	if k := list.Keys; !list.Counted || len(k) != 2 || k[0].Newest || k[1].ID != newest.id || !k[1].Newest || !k[1].InKeyring || k[1].Objects != len(s.logs()) {
		t.Errorf("listed %+v", list)
	}
	writeFile(t, old.path, regexp.MustCompile(old.id+".*\n").ReplaceAllString(readFile(t, old.path), ""))
	s.run(exit.Done, "consume -t orders --format json"+newest.flag()).printsExactly(s.archivedOrders())

	writeFile(t, glob(t, s.archive, "topics/orders/*/1/manifest.json")[0], "{")
	s.run(exit.Corrupt, "keys list"+other.flag()).mentions("keep every key").hides("not needed")
}

func TestAWriterWithoutTheArchivesKeyringIsRefused(t *testing.T) {
	s, k := newEncryptedSite(t)
	other, before := newKeyring(t), s.objects()
	for keyring, words := range map[string]string{"": "without a keyring", other.flag(): "only other keys"} {
		for _, command := range []string{
			"offload --log-dir " + s.broker, "produce -t t --log-dir " + t.TempDir(),
			"repack", "repack --dry-run", "erase -t orders --key alice", "erase -t orders --key alice --dry-run",
		} {
			s.run(exit.Failed, command+keyring).says(k.id, words, "--keyring").hides(k.secret, other.secret, "alice")
		}
		s.sidecarUntilLogged(words, strings.Fields(keyring)...)
	}
	s.hasObjects(before)
}

func TestAnEmptyKeyringSettingIsRefused(t *testing.T) {
	s := newSite(t)
	for _, command := range []string{
		"offload --log-dir " + s.broker, "sidecar --metrics-listen off --log-dir " + s.broker, "produce -t t --log-dir " + t.TempDir(),
		"repack", "erase -t orders --key alice", "repair", "consume -t orders", "keys list", "dump a.log",
	} {
		args := append([]string{"TIERLOG_ARCHIVE=" + s.archive}, strings.Fields(command)...)
		tierlog(t, exit.Usage, append(args, "--keyring", "")...).says("--keyring is empty")
		tierlog(t, exit.Usage, append(args, "--keyring", " ")...).says("--keyring is empty")
		tierlog(t, exit.Usage, append([]string{"TIERLOG_KEYRING="}, args...)...).says("TIERLOG_KEYRING is empty")
		tierlog(t, exit.Usage, append(args, "--config", s.configFile("keyring:\n"))...).says("keyring is empty")
	}
	if _, err := os.Stat(s.archive); err == nil {
		t.Error("an archive was made")
	}
}

func TestAnEmptyVariableDoesNotHideTheFilesKeyring(t *testing.T) {
	s, k := newSite(t), newKeyring(t)
	tierlog(t, exit.Done, "TIERLOG_KEYRING=", "offload", "--topics", "codec-lz4", "--log-dir", s.broker, "--archive", s.archive, "--config", s.configFile("keyring: "+k.path))
	s.run(exit.Failed, "consume -t codec-lz4").says(k.id)
}

func TestAKeyringsTextInPlaceOfItsPathIsNotShown(t *testing.T) {
	s, k := newSite(t), newKeyring(t)
	for _, command := range []string{"keys new", "keys list", "offload --log-dir " + s.broker} {
		args := []string{"TIERLOG_KEYRING=" + readFile(t, k.path), "TIERLOG_ARCHIVE=" + s.archive}
		tierlog(t, exit.Usage, append(args, strings.Fields(command)...)...).says("in place of a file's path").hides(k.secret)
	}
}

func TestAReaderWithoutTheKeyNamesItAndSeesNoDamage(t *testing.T) {
	s, k := newEncryptedSite(t)
	other := newKeyring(t)
	for _, keyring := range []string{"", other.flag()} {
		for _, command := range []string{
			"consume -t orders", "consume -t orders -p 1 -o 300 -c 1", "consume -t orders --time 2001-01-01T00:00:00Z",
			"serve --metrics-listen off --listen " + testenv.FreeAddr(t),
		} {
			s.run(exit.Failed, command+keyring).says("missing key "+k.id, "--keyring").printsExactly("").hides("damage", "corrupt", k.secret, other.secret)
		}
		s.run(exit.Failed, "verify --deep"+keyring).mentions("missing key "+k.id).prints("Checked 0 of 3 partitions", "0 problems").hides("damage", "corrupt")
	}
	s.run(exit.Done, "consume -t orders --format json"+k.flag()).printsExactly(s.archivedOrders())
	s.run(exit.Done, "verify --deep"+k.flag()).prints("Checked 3 of 3 partitions").saysNothing()
}

func TestAGatewayServesARotatedKeysRecordsOnceItsKeyringHasTheKey(t *testing.T) {
	s, k := newEncryptedSite(t)
	copied := filepath.Join(t.TempDir(), "copy.txt")
	writeFile(t, copied, readFile(t, k.path))
	newest := addKey(t, k.path)
	s.offload(exit.Done, "--topics codec-lz4"+k.flag())
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	ctx, stop := context.WithTimeout(t.Context(), 30*time.Second)
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	address := testenv.FreeAddr(t)
	serving.Go(func() {
		run(ctx, []string{"serve", "--archive", s.archive, "--keyring", copied, "--listen", address, "--metrics-listen", "off"}, nil, nil, io.Discard, log)
	})
	waitForLog := func(words string) {
		testenv.Eventually(t, func() error {
			if text := readFile(t, log.Name()); !strings.Contains(text, words) {
				return fmt.Errorf("no %q in %s", words, text)
			}
			return nil
		})
	}
	waitForLog(`"serving"`)
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.ConsumeTopics("codec-lz4"), kgo.FetchMaxWait(50*time.Millisecond), kgo.MetadataMinAge(50*time.Millisecond))
	must(t, err)
	defer client.Close()
	waitForLog("missing key " + newest.id)

	writeFile(t, copied, readFile(t, k.path))
	fetches := client.PollRecords(ctx, 1)
	must(t, fetches.Err())
	want := testenv.ParseRecords(t, s.kafkaRead("codec-lz4-0", testenv.ReadCommitted, 0, 1))[0]
	if got := fetches.Records()[0]; got.Offset != 0 || string(got.Value) != string(want.Value) {
		t.Errorf("the first record is %q at offset %d", got.Value, got.Offset)
	}
}

func TestTierNeedsNoKey(t *testing.T) {
	t.Parallel()
	s := site{t: t, archive: t.TempDir()}
	runProduce(t, t.TempDir(), strings.NewReader("a\n"), exit.Done, "--archive "+s.archive+newKeyring(t).flag())
	empty, _, _ := startDeployedGateway(t, "--archive", t.TempDir())
	s.run(exit.Done, "tier --bootstrap-server "+empty+" --keyring "+filepath.Join(t.TempDir(), "absent.txt")).prints("No topic")
}

func TestRestoreDataWithoutTheKeyNamesItAndCanBeRunAgain(t *testing.T) {
	t.Parallel()
	r, k := newReplacement(t), newKeyring(t)
	r.says(exit.Done, "", "upgrade", "--archive", r.archive)
	r.plan(0)
	r.says(exit.Done, "", "repack", "--archive", r.archive, "--keyring", k.path)
	r.restore(exit.Failed, "missing key "+k.id)
	r.restore(exit.Failed, "missing key "+k.id, "--keyring", newKeyring(t).path)
	r.holds("orders", "1", "")
	r.restore(exit.Done, "", "--keyring", k.path)
	r.holds("orders", "1", "b\nc\n")
}

func TestCommandsThatReadNoRecordNeedNoKey(t *testing.T) {
	s, _ := newEncryptedSite(t)
	for _, config := range []string{"", " --config " + s.configFile("keyring: "+filepath.Join(t.TempDir(), "absent.txt"))} {
		s.run(exit.Done, "ls"+config).prints("0-707", "encrypted: 3 extents").saysNothing()
		s.run(exit.Done, "status"+config).prints("0-707")
		s.run(exit.Done, "upgrade"+config).prints("format 2 already")
		s.run(exit.Failed, "export-offsets --group g"+config).says("has no offsets")
	}
	s.run(exit.Done, "verify").prints("Checked 3 of 3 partitions", "0 problems").saysNothing()
	s.run(exit.Done, "prune -t orders -p 2 --before-offset 708").prints("from 1 partition")
	if left := s.logs(); len(left) != 6 {
		t.Errorf("prune left %q", left)
	}
}

func TestAKeyringThatEveryUserCanReadGetsOneWarning(t *testing.T) {
	s, k := newEncryptedSite(t)
	must(t, os.Chmod(k.path, 0o644))
	for _, command := range []string{"offload --topics codec-lz4 --log-dir " + s.broker, "consume -t orders", "repack -t codec-lz4", "keys list", "keys new", "dump " + s.logs()[0]} {
		tierlog(t, exit.Done, append([]string{"TIERLOG_ARCHIVE=" + s.archive}, strings.Fields(command+k.flag())...)...).says(k.path, "chmod 600")
	}
	log := s.sidecarUntil(`tierlog_partitions 1\n`, "--topics", "codec-gzip", "--keyring", k.path)
	for line := range strings.Lines(log) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
	if strings.Count(log, `"level":"WARN","msg":"keyring `) != 1 || strings.Contains(log, k.secret) {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestTheSidecarWaitsForItsKeyringAndArchivesNothingInTheClear(t *testing.T) {
	s, k := newSite(t), newKeyring(t)
	path := filepath.Join(t.TempDir(), "late.txt")
	r := s.startSidecar(testenv.FreeAddr(t), "--log-dir", s.broker, "--topics", "codec-lz4", "--keyring", path)
	r.await(failedPass)
	must(t, os.Rename(k.path, path))
	r.await(`tierlog_partitions 1\n`)
	if log := r.stop(exit.Done); !strings.Contains(log, path) {
		t.Errorf("the log is:\n%s", log)
	}
	s.run(exit.Done, "keys list").prints(k.id).hides("in the clear")
	s.run(exit.Done, "consume -t codec-lz4 --format json --keyring "+path).printsExactly(s.kafkaRead("codec-lz4-0", testenv.ReadCommitted, 0, math.MaxInt64))
}
