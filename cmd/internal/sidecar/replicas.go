package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/engine/logdir"
)

// Replicas lists all that a pass can archive from the log directories at paths:
// their partitions, and then the replicas that the broker is deleting. The error is
// for those that it cannot read. It matches fs.ErrNotExist for one that is missing or empty.
func Replicas(ctx context.Context, dirs *logdir.Dirs, paths []string) ([]*logdir.Partition, error) {
	partitions, err := dirs.Partitions(ctx)
	deleted, deletedErr := dirs.Deleted(ctx)
	errs := []error{cmp.Or(err, deletedErr)}
	for _, path := range paths {
		if isEmptyMount(path) {
			errs = append(errs, fmt.Errorf("log directory %s is empty, so no broker has used it (meta.properties: %w): check that its volume is mounted", path, fs.ErrNotExist))
		}
	}
	return append(partitions, deleted...), errors.Join(errs...)
}

func isEmptyMount(path string) bool {
	entries, err := os.ReadDir(path)
	return err == nil && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		return entry.Name() != "lost+found" && !strings.HasPrefix(entry.Name(), ".")
	})
}
