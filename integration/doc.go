// Package integration tests the tierlog program from outside, on real Kafka
// and MinIO. It holds only tests and their data.
package integration
