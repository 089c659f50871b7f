package logdir

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

func names(partitions []*Partition) (names []string) {
	for _, p := range partitions {
		topic, number := p.Name()
		names = append(names, fmt.Sprint(topic, "/", number))
	}
	return names
}

func TestAWrongPathGetsOneClearLine(t *testing.T) {
	b := newBroker(t)
	b.write("home/notes.txt", "")
	b.write("home/backup-2024/photo.jpg", "")
	b.write("var/kafka/meta.properties", "")
	for name, want := range map[string]string{
		"meta.properties": "is a file",
		"t-0":             "give its parent, " + b.dir,
		"home":            "not a Kafka log directory",
		"var":             b.path("var/kafka") + " is",
	} {
		_, err := Open(b.dir, b.path(name))
		wantError(t, err, b.path(name), want)
	}
	_, err := Open()
	wantError(t, err, "log.dirs")
	_, err = Open(b.path("missing"))
	wantError(t, err, b.path("missing"), "no such file")
	_, err = Open(b.path("meta.properties/below"))
	wantError(t, err, "not a directory")
}

func TestANewOrBareLogDirectoryIsAccepted(t *testing.T) {
	for file, want := range map[string]int{"lost+found/x": 0, ".lock": 0, "meta.properties": 0, logName(0): 1} {
		b := &broker{t: t, dir: t.TempDir()}
		list(t, b.dir)
		b.write(file, "")
		if got := list(t, b.dir); len(got) != want {
			t.Errorf("%s: %v", file, names(got))
		}
	}
}

func TestPartitionsAreSortedAndOnlyReplicas(t *testing.T) {
	a, b := newBroker(t), newBroker(t)
	b.remove("t-0")
	for _, dir := range []string{"t-10", "a-b-1", "__consumer_offsets-3", "x-delete-0", "__cluster_metadata-0",
		"t-1.5f0c-delete", "t-1.5f0c-future", "t-1.5f0c-stray", "remote-log-index-cache", "lost+found"} {
		must(t, os.Mkdir(b.path(dir), 0o755))
	}
	b.write("file-1", "")
	must(t, os.Symlink(t.TempDir(), a.path("t-2")))
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(a.dir, link))
	got := names(list(t, b.dir, a.dir, link, a.dir+"/"))
	if want := []string{"__consumer_offsets/3", "a-b/1", "t/0", "t/2", "t/10", "x-delete/0"}; !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestAReplicaIsTheSamePartitionUntilItVanishes(t *testing.T) {
	b := newBroker(t)
	dirs, err := Open(b.dir)
	must(t, err)
	again := func() []*Partition {
		partitions, err := dirs.Partitions(t.Context())
		must(t, err)
		return partitions
	}
	first := again()[0]
	if again()[0] != first || first.Path() != b.path("t-0") {
		t.Error("a second call gave another partition")
	}
	b.remove("t-0")
	gone := again()
	b.roll(0)
	if len(gone) != 0 || again()[0] == first {
		t.Error("a vanished partition was remembered")
	}
}

func TestAMissingDirectoryDoesNotHideTheRest(t *testing.T) {
	b := newBroker(t)
	dirs, err := Open(b.path("missing"), b.dir)
	must(t, err)
	partitions, err := dirs.Partitions(t.Context())
	if wantError(t, err, b.path("missing"), "log.dirs"); len(partitions) != 1 {
		t.Fatal(names(partitions))
	}
}

// Permissions do not stop root, so a link to itself stands for what cannot be read.
func TestWhatCannotBeReadDoesNotHideTheRest(t *testing.T) {
	b := newBroker(t)
	failed := filepath.Join(t.TempDir(), "disk")
	must(t, os.Symlink(failed, failed))
	must(t, os.Symlink("u-0", b.path("u-0")))
	dirs, err := Open(failed, b.dir)
	must(t, err)
	partitions, err := dirs.Partitions(t.Context())
	if wantError(t, err, failed); !slices.Equal(names(partitions), []string{"t/0", "u/0"}) {
		t.Fatal(names(partitions))
	}
	_, err = partitions[1].State(t.Context())
	wantError(t, err, b.path("u-0"))
}

func TestConcurrentReadersChangeNothingInTheDirectory(t *testing.T) {
	dir := filepath.Join(testenv.Fixture(t, "4.1.1"), "broker")
	snapshot := func() (files []string) {
		must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				files = append(files, fmt.Sprint(path, info.Size(), info.ModTime()))
			}
			return err
		}))
		return files
	}
	must(t, os.RemoveAll(filepath.Join(dir, ".lock")))
	before := snapshot()
	var readers sync.WaitGroup
	for _, p := range slices.Repeat(list(t, dir), 3) {
		readers.Go(func() {
			if _, err := p.State(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	readers.Wait()
	if !slices.Equal(snapshot(), before) {
		t.Error("the directory changed")
	}
}

func TestBrokerConfigIsReadAsJavaDoes(t *testing.T) {
	b := &broker{t: t, dir: t.TempDir()}
	for text, want := range map[string][]string{
		"log.dirs=/a,/b\nlog.dir=/c":                       {"/a", "/b"},
		"log.dir=/c\n#log.dirs=/a":                         {"/c"},
		"\ufefflog.dirs = /a , /b ,\r\n\r\n":               {"/a", "/b"},
		"log.dirs=/a,\\\r\n   /b\r\n":                      {"/a", "/b"},
		"log.dirs=/old\n! note\n  log.dirs : /my logs \n":  {"/my logs"},
		"x=${x}\ny=${\nlog.dirs=/${HOME}/caf\\u00e9,/\xe9": {"/${HOME}/café", "/é"},
	} {
		b.write("server.properties", text)
		if got, err := ReadBrokerConfig(b.path("server.properties")); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: %q, %v", text, got, err)
		}
	}
	b.write("server.properties", "node.id=1\nlog.dirs=\n")
	b.write("huge", "")
	must(t, os.Truncate(b.path("huge"), maxTextFileSize+1))
	for name, want := range map[string]string{"server.properties": "neither log.dirs nor log.dir", "missing": "no such file", "": "is a directory", "huge": "64 MiB"} {
		_, err := ReadBrokerConfig(b.path(name))
		wantError(t, err, b.path(name), want)
	}
}
