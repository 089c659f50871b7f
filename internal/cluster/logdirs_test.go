package cluster

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tierlog/tierlog/engine/logdir"
)

func TestOnlyAReplicaThatStaysOnAnotherDiskIsLeftOut(t *testing.T) {
	for name, c := range map[string]struct {
		onDisk string
		// answers are the directory in which the broker has the replica, each time that it is asked.
		answers []string
		leftOut bool
	}{
		"present":           {"orders-0", []string{"/a"}, false},
		"on another disk":   {"other-0", []string{"/b", "/b"}, true},
		"deleted meanwhile": {"other-0", []string{"/a", ""}, false},
		"moved meanwhile":   {"other-0", []string{"/a", "/b"}, false},
	} {
		path := t.TempDir()
		err := errors.Join(os.Mkdir(filepath.Join(path, c.onDisk), 0o755), os.WriteFile(filepath.Join(path, "meta.properties"), []byte("version=1\nnode.id=0\n"), 0o644))
		dirs, openErr := logdir.Open(path)
		if err := errors.Join(err, openErr); err != nil {
			t.Fatal(err)
		}
		err = checkLogDirs(t.Context(), dirs, func(string) bool { return true }, func() ([]kadm.DescribedLogDir, error) {
			dir := c.answers[0]
			c.answers = c.answers[1:]
			if dir == "" {
				return nil, nil
			}
			return []kadm.DescribedLogDir{{Dir: dir, Topics: kadm.DescribedLogDirTopics{"orders": {0: {Dir: dir, Topic: "orders"}}}}}, nil
		})
		if errors.Is(err, ErrLogDirLeftOut) != c.leftOut || (err != nil) != c.leftOut {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
