package logdir

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
)

// checkIsLogDir refuses a directory that is clearly not a log directory. A wrong path
// would otherwise look like a broker with nothing to archive.
func checkIsLogDir(path string, entries []fs.DirEntry) error {
	var foreign []string
	for _, entry := range entries {
		switch name := entry.Name(); name {
		case checkpoint.MetaFile, checkpoint.HighWatermarkFile, checkpoint.LogStartFile, checkpoint.RecoveryPointFile, checkpoint.CleanerFile:
			return nil
		default:
			if isContent(name) {
				foreign = append(foreign, name)
			}
		}
	}
	if slices.ContainsFunc(foreign, isPartitionFile) {
		return fmt.Errorf("%s is the directory of one partition: give its parent, %s", path, filepath.Join(path, ".."))
	}
	for _, name := range foreign {
		if _, _, ok := segment.ParseDirName(name); ok {
			if names, _ := vfs.OS.List(filepath.Join(path, name)); slices.ContainsFunc(names, isPartitionFile) {
				return nil
			}
		}
	}
	for _, name := range foreign {
		if _, err := os.Stat(filepath.Join(path, name, checkpoint.MetaFile)); err == nil {
			return fmt.Errorf("%s is not a Kafka log directory, but %s is: give that", path, filepath.Join(path, name))
		}
	}
	if len(foreign) > 0 {
		return fmt.Errorf("%s is not a Kafka log directory, as it contains no partition and no %s: check it against the broker's log.dirs", path, checkpoint.MetaFile)
	}
	return nil
}

// isContent is false for the names that a new, empty volume may have.
func isContent(name string) bool { return name != "lost+found" && !strings.HasPrefix(name, ".") }

func isPartitionFile(name string) bool {
	_, _, ok := segment.ParseFileName(name)
	return ok || name == checkpoint.TopicIDFile || name == checkpoint.EpochFile
}
