package testenv

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// SeaweedFS is a running SeaweedFS: a master, a volume server, a filer and an S3 gateway in one process.
type SeaweedFS struct {
	Endpoint  string // an http URL
	AccessKey string
	SecretKey string
	// Bucket is its one bucket. Each further one would take volumes of its own, and time to make them.
	Bucket string
}

// StartSeaweedFS starts an empty server that stops when the test ends.
func StartSeaweedFS(t testing.TB) *SeaweedFS {
	t.Helper()
	program, dir := Tool(t, "bin/weed"), t.TempDir()
	// A socket's path must be shorter than a test's directory may be.
	sockets, err := os.MkdirTemp("", "weed")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(sockets) })
	addr := FreeAddr(t)
	s := &SeaweedFS{Endpoint: "http://" + addr, AccessKey: "tierlog-test", SecretKey: "tierlog-test-secret", Bucket: "bucket"}

	args := []string{
		"-logtostderr", "server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=0",
		"-filer", "-filer.localSocket=" + filepath.Join(sockets, "filer"),
		"-s3", "-s3.localSocket=" + filepath.Join(sockets, "s3"), "-s3.port.iceberg=0", "-s3.port=" + portOf(t, addr),
	}
	for _, service := range []string{"master", "volume", "filer", "s3"} {
		if service != "s3" {
			args = append(args, fmt.Sprintf("-%s.port=%s", service, portOf(t, FreeAddr(t))))
		}
		grpcPort := portOf(t, FreeAddr(t))
		args = append(args, fmt.Sprintf("-%s.port.grpc=%s", service, grpcPort))
		// No flag moves this socket, and a killed server leaves it behind.
		t.Cleanup(func() { _ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%s.sock", service, grpcPort)) })
	}
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	cmd.Env = []string{"HOME=" + dir, "AWS_ACCESS_KEY_ID=" + s.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s.SecretKey, "AWS_EC2_METADATA_DISABLED=true"}
	process := StartProcess(t, cmd)

	client, err := minio.New(addr, &minio.Options{Creds: credentials.NewStaticV4(s.AccessKey, s.SecretKey, ""), Region: region, MaxRetries: 1})
	must(t, err)
	process.Await(func() error { return client.MakeBucket(t.Context(), s.Bucket, minio.MakeBucketOptions{}) })
	// Writes fail until the volume server has reported to the master.
	process.Await(func() error {
		_, err := client.PutObject(t.Context(), s.Bucket, "ready", strings.NewReader("x"), 1, minio.PutObjectOptions{})
		return err
	})
	must(t, client.RemoveObject(t.Context(), s.Bucket, "ready", minio.RemoveObjectOptions{}))
	return s
}

// Env is as for MinIO.
func (s *SeaweedFS) Env() []string { return storeEnv(s.Endpoint, s.AccessKey, s.SecretKey) }

func portOf(t testing.TB, addr string) string {
	_, port, err := net.SplitHostPort(addr)
	must(t, err)
	return port
}
