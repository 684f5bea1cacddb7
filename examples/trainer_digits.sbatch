#!/bin/sh
# Submit with `sbatch examples/trainer_digits.sbatch`, from a folder that every machine sees.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --requeue

# A job that is requeued goes on from its last checkpoint.
srun python examples/trainer_digits.py --resume
