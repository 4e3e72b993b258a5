/* Stands in for libnvidia-ml.so.1, with the calls that served makes, as nvml.h declares them.
 *
 * STAND_IN_CARDS lists the cards, each as `uuid,name,major,minor,MiB;`. One with 0 MiB shares the system's memory.
 * Without that variable, the driver and the library do not match. */
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, VERSION_MISMATCH = 18 };
typedef unsigned long long big;
typedef struct { char uuid[96], name[96]; int major, minor; big mib; } Card;
typedef struct { big total, free, used; } Memory;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned pid; big used; unsigned gpu_instance, compute_instance; } Process;

static Card cards[8];
static const char FORMAT[] = "%95[^,],%95[^,],%d,%d,%llu;%n";

static unsigned read_cards(void) {
    const char *text = getenv("STAND_IN_CARDS");
    unsigned count = 0;
    for (int length; text && count < 8; text += length, count++) {
        Card *card = &cards[count];
        if (sscanf(text, FORMAT, card->uuid, card->name, &card->major, &card->minor, &card->mib, &length) != 5) break;
    }
    return count;
}

static int copy(char *target, unsigned size, const char *text) {
    return (unsigned)snprintf(target, size, "%s", text) < size ? SUCCESS : INSUFFICIENT_SIZE;
}

int nvmlInitWithFlags(unsigned flags) { return getenv("STAND_IN_CARDS") ? SUCCESS : VERSION_MISMATCH; }
int nvmlSystemGetDriverVersion(char *version, unsigned size) { return copy(version, size, "999.1"); }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = read_cards(), SUCCESS; }
int nvmlDeviceGetUUID(Card *card, char *uuid, unsigned size) { return copy(uuid, size, card->uuid); }
int nvmlDeviceGetName(Card *card, char *name, unsigned size) { return copy(name, size, card->name); }
int nvmlDeviceGetUtilizationRates(Card *card, Utilization *rates) { return *rates = (Utilization){40, 10}, SUCCESS; }
int nvmlDeviceGetPowerUsage(Card *card, unsigned *milliwatts) { return *milliwatts = 250500, SUCCESS; }
int nvmlDeviceGetTotalEnergyConsumption(Card *card, big *millijoules) { return NOT_SUPPORTED; }
int nvmlDeviceGetTemperature(Card *card, int sensor, unsigned *celsius) { return *celsius = 61, SUCCESS; }
int nvmlDeviceGetCurrentClocksThrottleReasons(Card *card, big *reasons) { return *reasons = 4 /* power */, SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **card) {
    return index < read_cards() ? (*card = &cards[index], SUCCESS) : INVALID_ARGUMENT;
}

int nvmlDeviceGetCudaComputeCapability(Card *card, int *major, int *minor) {
    return *major = card->major, *minor = card->minor, SUCCESS;
}

int nvmlDeviceGetMemoryInfo(Card *card, Memory *memory) {
    *memory = (Memory){card->mib << 20, (card->mib - 5120) << 20, 5120ULL << 20};
    return card->mib ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Card *card, unsigned *count, Process *processes) {
    unsigned room = *count;
    *count = 1;
    return room ? (processes[0] = (Process){77, 1000 + (card - cards), -1, -1}, SUCCESS) : INSUFFICIENT_SIZE;
}
